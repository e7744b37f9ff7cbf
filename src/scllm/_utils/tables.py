"""Read tables as people save them: any common separator, gzip or xlsx, titles above the header."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import pandas as pd

from scllm._utils.files import StrPath

MAX_BYTES = 256 * 2**20
MAX_TITLE_ROWS = 50

Rows = list[list[str]]


def read_sheets(path: StrPath) -> dict[str, Rows]:
    """Read the non-empty rows of each sheet, as trimmed text. A text file is one unnamed sheet."""
    path = Path(path)
    try:
        sheets = _read_workbook(path) if path.suffix.lower() in {".xlsx", ".xlsm"} else {"": _read_text(path)}
    except (BadZipFile, gzip.BadGzipFile, EOFError, zlib.error, csv.Error, KeyError) as error:
        raise ValueError(f"{path} is damaged, or is not what its extension says: {error}") from error
    sheets = {name: rows for name, rows in sheets.items() if rows}
    if not sheets:
        raise ValueError(f"{path} is empty.")
    return sheets


def read_rows(path: StrPath) -> Rows:
    """Read the non-empty rows of a text table, or of a workbook's longest sheet."""
    return max(read_sheets(path).values(), key=len)


def find_table(rows: Rows, is_header: Callable[[list[str]], bool]) -> pd.DataFrame | None:
    """Return the text cells below the first row that `is_header` accepts, or `None` without one."""
    for start, header in enumerate(rows[:MAX_TITLE_ROWS]):
        if is_header(header):
            body = [row for row in rows[start + 1 :] if row != header]
            width = len(header)
            # R's `write.table` gives the column of row names no heading.
            if body and all(len(row) == width + 1 for row in body) and any(row[-1] for row in body):
                header, width = ["", *header], width + 1
            cells = [row[:width] + [""] * (width - len(row)) for row in body]
            return pd.DataFrame(cells, columns=header, dtype=object)
    return None


def heading(name: object) -> str:
    """Reduce a column heading to lower-case letters and digits."""
    return re.sub(r"[\W_]", "", str(name).lower())


def find_column(columns: Iterable[object], names: Sequence[str]) -> int | None:
    """Return the position of the column whose reduced heading comes first in `names`."""
    headings = [heading(column) for column in columns]
    return next((headings.index(name) for name in names if name in headings), None)


def check_file_size(path: Path, size: int, kind: str = "a table") -> None:
    """Refuse a file whose content is past the limit."""
    if size > MAX_BYTES:
        raise ValueError(f"{path} holds more than {MAX_BYTES >> 20} MiB, the limit for {kind}.")


def _tidy(rows: Iterable[Iterable[str]]) -> Rows:
    return [row for row in ([cell.replace("\xa0", " ").strip() for cell in row] for row in rows) if any(row)]


def _read_workbook(path: Path) -> dict[str, Rows]:
    from openpyxl import load_workbook

    with ZipFile(path) as archive:
        check_file_size(path, sum(member.file_size for member in archive.infolist()))
    with path.open("rb") as file:
        return {
            sheet.title: _tidy(("" if cell is None else str(cell) for cell in row) for row in sheet.values)
            for sheet in load_workbook(file, read_only=True, data_only=True).worksheets
        }


def _read_text(path: Path) -> Rows:
    from charset_normalizer import from_bytes

    check_file_size(path, path.stat().st_size)
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    check_file_size(path, len(content))
    decoded = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10).best()
    if decoded is None or "\0" in str(decoded):
        raise ValueError(f"{path} is not a text table. Save it as CSV (UTF-8), TSV or xlsx.")
    text = str(decoded)
    return _tidy(_split(text, _separator(text[:200_000])))


def _split(text: str, separator: str) -> Iterable[list[str]]:
    return csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)


def _separator(sample: str) -> str:
    """Pick the separator that splits the most rows, and then the one that splits them most evenly.

    `csv.Sniffer` is misled by titles, decimal commas and gene lists inside cells.
    """

    def merit(separator: str) -> tuple[float, float]:
        widths = [len(row) for row in islice(filter(None, _split(sample, separator)), 200)]
        split = Counter(width for width in widths if width > 1)
        total = max(len(widths), 1)
        return split.total() / total, max(split.values(), default=0) / total

    best = max("\t;,|", key=merit)
    return best if merit(best)[0] > 0.3 or merit(" ")[0] < 0.8 else " "
