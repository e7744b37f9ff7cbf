"""Reading and writing the files that commands name."""

import os
import re
from pathlib import Path
from typing import Any

import pandas as pd

from scllm._utils.files import atomic

CONTAINERS = (".h5ad", ".h5mu", ".zarr")
TABLES = (".csv", ".tsv", ".xlsx")

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def check_output(out: Path, *inputs: Path, overwrite: bool) -> None:
    """Raise before any work is done if `out` cannot be written, or would replace an input unasked."""
    if not out.parent.is_dir() or not os.access(out.parent, os.W_OK):
        raise OSError(f"Cannot write {out}: the folder {out.parent} does not exist or is read-only.")
    if out.is_dir() and not (out.suffix.lower() == ".zarr" and (is_zarr(out) or not any(out.iterdir()))):
        raise ValueError(f"Cannot write {out}: it is a folder.")
    for source in inputs:
        if source.resolve() in out.resolve().parents:
            raise ValueError(f"Cannot write {out} inside the input {source}.")
        if out.exists() and source.exists() and out.samefile(source) and not overwrite:
            raise ValueError(f"{out} is also an input. Name another output, or pass --overwrite.")


def check_table_name(path: Path) -> None:
    """Raise unless :func:`write_table` can write a file of this name."""
    if path.suffix.lower() not in TABLES:
        raise ValueError(f"Cannot write a table to {path}: its name must end in {', '.join(TABLES)}.")


def is_zarr(path: Path) -> bool:
    """Tell whether a folder is a zarr store."""
    return (path / "zarr.json").exists() or (path / ".zgroup").exists()


def read_container(path: Path) -> Any:
    """Read a whole AnnData or MuData."""
    import anndata
    import mudata

    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    try:
        if path.is_dir():
            if not (path / "mod").exists():
                return anndata.read_zarr(path)
            data = mudata.read_zarr(path)
            # mudata's reader leaves out `.raw`, which a converted copy must not lose.
            for name in (name for name in data.mod if (path / "mod" / name / "raw" / "X").exists()):
                data.mod[name].raw = anndata.read_zarr(path / "mod" / name).raw.to_adata()
            return data
        return mudata.read_h5mu(path) if path.suffix.lower() == ".h5mu" else anndata.read_h5ad(path)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} cannot be read as h5ad, h5mu or zarr: {error}") from error


def write_container(data: Any, path: Path) -> None:
    """Write an AnnData or MuData in the format of the path's suffix, all at once or not at all."""
    import anndata

    with atomic(path) as draft, anndata.settings.override(allow_write_nullable_strings=True):
        getattr(data, f"write_{path.suffix.lower()[1:]}")(draft)


def write_table(table: pd.DataFrame, path: Path, *, index: bool = True) -> None:
    """Write a CSV, TSV or xlsx file in which no cell is a formula, all at once or not at all."""
    check_table_name(path)
    table = table.reset_index(drop=not index)
    with atomic(path) as draft:
        if path.suffix.lower() == ".xlsx":
            with draft.open("wb") as file, pd.ExcelWriter(file, engine="openpyxl") as writer:
                table.to_excel(writer, index=False)
                for cell in (cell for row in writer.book.active.iter_rows() for cell in row):
                    cell.data_type = "s" if cell.data_type in "fe" else cell.data_type
        else:
            separator = "\t" if path.suffix.lower() == ".tsv" else ","
            table.astype(object).map(_inert).rename(columns=_inert).to_csv(draft, sep=separator, index=False)


def _inert(cell: Any) -> Any:
    risky = isinstance(cell, str) and _FORMULA.match(cell) and not re.fullmatch(r"-\d+", cell)
    return f"'{cell}" if risky else cell


def printable(table: pd.DataFrame) -> str:
    """Lay out a table for the terminal, without the control characters that would steer it."""
    text = table.astype(object).fillna("").reset_index().to_string(index=False, max_colwidth=48)
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text)
