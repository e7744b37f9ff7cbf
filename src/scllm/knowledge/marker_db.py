"""A user's own marker database, beside the bundled atlas or in its place."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from scllm._utils.errors import listing
from scllm._utils.files import StrPath
from scllm._utils.tables import find_column, find_table, read_rows
from scllm.knowledge import genes, ontology, resolver
from scllm.knowledge.atlas import Atlas, bundled_atlas, profiles_of
from scllm.knowledge.celltypes import CellType, nearest_type
from scllm.knowledge.tissues import match_tissue

MarkerDB: TypeAlias = Mapping[str, Iterable[str]] | pd.DataFrame | StrPath
"""Cell types and their marker genes: a mapping, a table, or a table or GMT file."""

MAX_TYPES = 5000
# CellMarker's `cell_type` holds "Normal cell" or "Cancer cell", so `cell_name` comes first.
_COLUMNS = {
    "type": ("cellname", "celltype", "label", "type", "source", "annotation", "cluster", "name"),
    "gene": (
        *("symbol", "officialgenesymbol", "genesymbol", "gene", "genes"),
        *("marker", "markers", "markergene", "markergenes", "target"),
    ),
    "id": ("cellontologyid", "ontologyid", "clid"),
    "species": ("species", "speciestype", "organism"),
    "tissue": ("tissueclass", "tissuetype", "tissue"),
}
_SPECIES_WORDS = {"human": r"human|\bhs\b|sapiens", "mouse": r"mouse|\bmm\b|musculus"}


def read_marker_db(source: MarkerDB, species: str) -> pd.DataFrame:
    """Return one row for each mention of a marker, with the columns `type`, `gene`, `id` and `tissue`."""
    if isinstance(source, str | os.PathLike):
        source = _read_file(Path(source))
    if isinstance(source, Mapping):
        lists = [
            (str(name), g if isinstance(g, str) else ",".join(map(str, g))) for name, g in source.items()
        ]
        source = pd.DataFrame(lists, columns=["type", "gene"])
    if not isinstance(source, pd.DataFrame):
        raise TypeError(f"`marker_db` takes a mapping, a DataFrame or a path, not {type(source).__name__}.")
    if not _is_header(source.columns):
        raise ValueError(f"`marker_db` needs the columns `cell_type` and `gene`. It has: {listing(source)}.")
    at = {role: find_column(source.columns, names) for role, names in _COLUMNS.items()}
    table = pd.DataFrame(
        {role: "" if i is None else source.iloc[:, i].astype("string").fillna("") for role, i in at.items()}
    )
    # Another species' rows still help through orthologs, but only when there are none for this one.
    own = table["species"].str.lower().str.contains(_SPECIES_WORDS.get(species, re.escape(species.lower())))
    table = table[own] if own.any() else table
    table = table.assign(gene=table["gene"].map(genes.split_names)).explode("gene").dropna()
    table = table[table["type"].str.strip() != ""]
    if table.empty:
        raise ValueError("`marker_db` holds no markers.")
    if table["type"].nunique() > MAX_TYPES:
        raise ValueError(
            f"`marker_db` has {table['type'].nunique():,} cell types; the limit is {MAX_TYPES:,}."
        )
    return table.drop(columns="species").reset_index(drop=True)


def _is_header(cells: Iterable[object]) -> bool:
    return all(find_column(cells, _COLUMNS[role]) is not None for role in ("type", "gene"))


def _read_file(path: Path) -> Mapping[str, list[str]] | pd.DataFrame:
    rows = read_rows(path)
    if ".gmt" in map(str.lower, path.suffixes):
        return {row[0]: row[2:] for row in rows}
    if (table := find_table(rows, _is_header)) is None:
        raise ValueError(
            f"{path} needs a header with a cell type and a gene column. It starts: {listing(rows[0])}."
        )
    return table


def user_atlas(table: pd.DataFrame, species: str, *, join: bool) -> Atlas:
    """Build an atlas from :func:`read_marker_db`'s table, joined to the bundled one or alone."""
    keys = _atlas_keys(table["gene"].unique().tolist(), species)
    base = bundled_atlas()
    types = list(base.types) if join else []
    position: dict[object, int] = {kind.id: i for i, kind in enumerate(types)}
    weights: list[Counter[str]] = [Counter() for _ in types]
    # The bundled type that makes up the other half of each profile.
    partners: list[str | None] = [kind.id for kind in types]
    for name, rows in table.groupby("type", sort=False):
        kind, exact = _describe(str(name).strip(), rows)
        i = position.setdefault(kind.id if exact and join else kind.label.lower(), len(types))
        if i == len(types):
            nearest = nearest_type(kind.id)
            types.append(kind)
            weights.append(Counter())
            partners.append(nearest.id if join and nearest else None)
        weights[i].update(keys[gene] for gene in rows["gene"])
        if not types[i].markers:
            types[i] = replace(types[i], markers=tuple(gene for gene, _ in weights[i].most_common(30)))

    index = dict(base.rows) if join else {}
    profiles = profiles_of(weights, index)
    known = {kind.id: count for kind, count in zip(base.types, base.sources, strict=True)}
    sources = np.array([known.get(kind.id, np.median(base.sources)) for kind in types])
    if join:
        mixing = np.zeros((len(base.types), len(types)), np.float32)
        for i, partner in enumerate(partners):
            if partner:
                mixing[position[partner], i] = 0.5 if weights[i] else 1
        inherited = base.profiles @ sparse.csr_array(mixing)
        inherited.resize(profiles.shape)
        profiles = inherited + profiles @ sparse.diags_array(1 - mixing.sum(0))
    return Atlas(types, index, profiles.tocsr(), sources, bundled=join)


def _atlas_keys(names: list[str], species: str) -> dict[str, str]:
    """Databases often give human symbols for mouse genes, and the other way round."""
    own, other = (
        genes.resolve(names, species),
        genes.resolve(names, "human" if species == "mouse" else "mouse"),
    )
    return {name: (a if a.known else b).key for name, a, b in zip(names, own, other, strict=True)}


def _describe(name: str, rows: pd.DataFrame) -> tuple[CellType, bool]:
    """Return a user's type with the priors of the nearest bundled one, and whether it is exactly a term."""
    stated = next(filter(None, map(ontology.current, rows["id"].unique())), None)
    term, exact = (stated, True) if stated else resolver.match(name) or (None, False)
    nearest = nearest_type(term)
    tissues = {"*": 3.0}
    if listed := {tissue for text in rows["tissue"].unique() for tissue in match_tissue(text)}:
        tissues = {"*": 1, **dict.fromkeys(listed, 2)}
    kind = CellType(name, term, nearest.family if nearest else name, tissues=tissues)
    if nearest and nearest.id == term and exact:
        kind = replace(kind, usage=nearest.usage, tissues=nearest.tissues if listed else tissues)
    return kind, exact
