"""SOAR-RNA's items, from Hou and Ji's table, SOAR's JSON file or a table of the same columns."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from scllm._utils.errors import listing
from scllm._utils.files import StrPath, fetch_github
from scllm._utils.tables import check_file_size, find_column, find_table, heading, read_rows
from scllm.bench._agreement import HouJi
from scllm.bench._report import references
from scllm.knowledge.genes import split_names

STORED = {
    "GPT-4": "gpt4aug3",
    "GPT-3.5": "gpt3.5aug3",
    "CellMarker2.0": "CellMarker2.0",
    "SingleR": "SingleR",
    "ScType": "ScType",
}
"""The methods whose answers Hou and Ji's table holds, with the prefix of their columns."""

_COLUMNS = {
    "dataset": ("dataset", "subset"),
    "tissue": ("tissue",),
    "species": ("species",),
    "markers": ("marker", "markers", "genelist"),
    "true_label": ("manualannotation", "annotation", "truelabel"),
    "true_name": ("manualclname", "clname"),
    "true_id": ("manualclid", "clid", "trueid"),
}
_HOU_JI = "Winnie09/GPTCelltype_Paper", "5944a41511aacd368b45448e256d9625849704df"
_SOAR = "jhliu17/SOAR", "e5d2b3e2619cb56fece5fba78fae989a67fd0c13"
_FILES = {
    "all.csv": (
        *_HOU_JI,
        "anno/compiled/all.csv",
        "15f0b3666b8c03d077341f14bb546b4dfaf6df0eda68728cc7930bc1df8ce3fb",
    ),
    "compiled.csv": (
        *_HOU_JI,
        "anno/cl/compiled.csv",
        "be3f64690a573d7ff04e7515fc62b8caf6b90198252baa0d77f78e1bf876e493",
    ),
    "relation.csv": (
        *_HOU_JI,
        "anno/cl/relation.csv",
        "681bb81027db72233a8928b2c7e1a4f3a0e06f7cfcffd4229b7a3147d16f116a",
    ),
    "soar_rna.json": (
        *_SOAR,
        "soar_benchmark/datasets/soar_rna.json",
        "04d4edcf9b0534e2a8f23a5ead958190863cee9141834047a4d520b31e14459b",
    ),
}


@dataclass(frozen=True)
class SoarData:
    """The items, and what came with them."""

    items: pd.DataFrame
    stored: dict[str, pd.DataFrame]
    """Each stored method's `answer` and `ontology_id` for every item."""
    hou_ji: HouJi | None


def fetch(name: str = "all.csv") -> Path:
    """Download a table of items, with the two that agreement needs beside it."""
    if name not in {"all.csv", "soar_rna.json"}:
        raise ValueError(f"SOAR-RNA is published as 'all.csv' and 'soar_rna.json', not {name!r}.")
    for needed in ("compiled.csv", "relation.csv", name):
        path = fetch_github(*_FILES[needed], lfs=needed.endswith(".json"), folder="soar")
    return path


def load(data: StrPath | pd.DataFrame | None) -> SoarData:
    """Read the items from a table, a file, a folder that holds one, or the public address."""
    if isinstance(data, pd.DataFrame):
        return SoarData(_items(data, "The table"), {}, None)
    path = fetch() if data is None else Path(data)
    if path.is_dir():
        path = next(
            (path / name for name in ("all.csv", "soar_rna.json") if (path / name).exists()), path / "all.csv"
        )
    table = _read_json(path) if path.suffix.lower() == ".json" else find_table(read_rows(path), _is_header)
    table = pd.DataFrame() if table is None else table
    items = _items(table, str(path))
    stored = {}
    for method, prefix in STORED.items():
        at = [find_column(table, [heading(f"{prefix}_{field}")]) for field in ("annotation", "CLID")]
        if None not in at:
            answers, ids = (table.iloc[:, i].map(_text) for i in at)
            stored[method] = pd.DataFrame(
                {"answer": answers, "ontology_id": [next(iter(_ids(i)), None) for i in ids]}
            )
    tables = [path.with_name(name) for name in ("compiled.csv", "relation.csv")]
    return SoarData(items, stored, HouJi.read(*tables) if all(table.exists() for table in tables) else None)


def _is_header(cells: list[str]) -> bool:
    return all(find_column(cells, _COLUMNS[role]) is not None for role in ("markers", "true_label"))


def _read_json(path: Path) -> pd.DataFrame:
    check_file_size(path, path.stat().st_size)
    try:
        return pd.DataFrame(json.loads(path.read_bytes()))
    except ValueError as error:
        raise ValueError(f"{path} is not a JSON list of items: {error}") from None


def _text(cell: object) -> str:
    if isinstance(cell, list | tuple):
        return ", ".join(filter(None, map(_text, cell)))
    return cell.strip() if isinstance(cell, str) and cell.strip() != "NA" else ""


def _ids(text: str) -> list[str]:
    return [f"CL:{digits}" for digits in re.findall(r"CL[:_](\d{7})\b", text, re.IGNORECASE)]


def _items(table: pd.DataFrame, source: str) -> pd.DataFrame:
    if table.empty or not _is_header(list(table)):
        raise ValueError(
            f"{source} needs rows with markers (a column {listing(['marker', 'gene list'])}) and true labels "
            f"({listing(['manual_annotation', 'annotation'])})."
        )
    at = {role: find_column(table.columns, names) for role, names in _COLUMNS.items()}
    text = {
        role: [""] * len(table) if i is None else list(map(_text, table.iloc[:, i])) for role, i in at.items()
    }
    if "" in text["true_label"]:
        raise ValueError(f"{source} has no true label in item {text['true_label'].index('') + 1}.")
    terms = list(map(_ids, text["true_id"]))
    columns: dict[str, list[Any]] = {
        role: [cell or None for cell in text[role]] for role in ("dataset", "tissue", "species", "true_label")
    }
    columns["markers"] = [", ".join(split_names(cell)) for cell in text["markers"]]
    # Terms can be compared only where the label has exactly one.
    columns["true_id"] = [
        ids[0] if len(ids) == 1 and "," not in c else None
        for ids, c in zip(terms, text["true_id"], strict=True)
    ]
    names = ([name] if name else [] for name in text["true_name"])
    columns["references"] = [references(*row) for row in zip(text["true_label"], names, terms, strict=True)]
    return pd.DataFrame(columns, dtype=object)
