"""Undo what spreadsheets do to numbers and gene names."""

import re
from datetime import date, timedelta

import pandas as pd

# The gene families whose names read as dates, by month, with their highest number.
_FAMILIES = {3: ("MARCH", 11), 9: ("SEPT", 15), 12: ("DEC", 2)}
_MONTHS = {"mar": 3, "mrz": 3, "mär": 3, "sep": 9, "set": 9, "dec": 12, "dez": 12, "dic": 12, "déc": 12}
_NAMED = re.compile(r"(\d\d?)[-. /]+([^\W\d]{3,9})\.?(?:[-. /]+\d{2,4})?|([^\W\d]{3,4})[- ](\d\d)")
_NUMERIC = re.compile(r"(?:\d{4}[-/](\d\d?)[-/](\d\d?)|(\d\d?)([-./])(\d\d?)\4\d{2,4})(?:[ T][\d:]+)?")
_MISSING = ["", "na", "nan", "n/a", "#n/a", "null", "none", "-", "<na>"]


def gene_from_date(cell: str) -> str:
    """Return the gene that a spreadsheet turned into this date, or any other cell as it is."""
    if named := _NAMED.fullmatch(cell):
        readings = [(_MONTHS.get((named[2] or named[3])[:3].lower(), 0), int(named[1] or named[4]))]
    elif numeric := _NUMERIC.fullmatch(cell):
        first, second = int(numeric[1] or numeric[3]), int(numeric[2] or numeric[5])
        readings = [(first, second)] * (numeric[4] != ".") + [(second, first)] * (not numeric[1])
    elif re.fullmatch(r"[34]\d{4}", cell, re.ASCII):
        day = date(1899, 12, 30) + timedelta(int(cell))
        readings = [(day.month, day.day)]
    else:
        return cell
    genes = {
        f"{_FAMILIES[m][0]}{day}" for m, day in readings if m in _FAMILIES and 0 < day <= _FAMILIES[m][1]
    }
    if len(genes) > 1:
        raise ValueError(
            f"A spreadsheet made the date {cell!r} of a gene, either {' or '.join(sorted(genes))}. "
            "Restore its name, or export the table again."
        )
    return genes.pop() if genes else cell


def numbers(column: pd.Series) -> pd.Series:
    """Read a column of numbers, with a decimal point or comma."""
    values = pd.to_numeric(column, errors="coerce").astype(float)
    text = column[values.isna() & column.notna()].astype(str)
    cleaned = text.str.replace(r"[\s<>%']", "", regex=True).str.replace("−", "-")
    # The last separator is the decimal one; any before it group thousands.
    cleaned = cleaned.str.replace(r"[.,](?=.*[.,])", "", regex=True).str.replace(",", ".")
    repaired = pd.to_numeric(cleaned, errors="coerce").astype(float)
    if len(junk := text[repaired.isna() & ~cleaned.str.lower().isin(_MISSING)]):
        raise ValueError(f"The column {column.name!r} should hold numbers, but has {junk.iloc[0]!r}.")
    return values.fillna(repaired)
