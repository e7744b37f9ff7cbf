"""Ranked markers from a mapping, a DataFrame or a file."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from scllm._utils.errors import listing
from scllm._utils.files import StrPath
from scllm._utils.tables import Rows, find_table, read_sheets
from scllm.knowledge.genes import resolve, split_names
from scllm.markers import layouts
from scllm.markers.cluster import MAX_MARKERS, Cluster, from_lists
from scllm.markers.groups import MAX_CLUSTERS, cluster_name, natural_key
from scllm.markers.spreadsheet import gene_from_date

Markers: TypeAlias = Mapping[Any, Iterable[str]] | pd.DataFrame | StrPath

# Ribosomal and unnamed genes are dropped later, so a list starts out longer than it is used.
_KEPT = 12 * MAX_MARKERS
_SIGNIFICANT = 0.01


def read_markers(markers: Markers, *, species: str | None = None, tissue: str | None = None) -> list[Cluster]:
    """Return the clusters of a mapping, a table or a file."""
    if isinstance(markers, Mapping | pd.Series):
        return from_lists(_from_mapping(markers), species=species, tissue=tissue)
    if isinstance(markers, pd.DataFrame):
        source = "The table"
    elif isinstance(markers, str | os.PathLike):
        source, markers = str(markers), Path(markers)
    else:
        raise TypeError(
            f"`markers` takes a mapping, a DataFrame or a path, not {type(markers).__name__}. "
            "For an AnnData, use `scllm.tl.annotate`."
        )
    sheets = read_sheets(markers) if isinstance(markers, Path) else None
    try:
        long = _from_sheets(sheets, Path(source).name.partition(".")[0]) if sheets else _from_frame(markers)
        return _clusters(long, species, tissue)
    except ValueError as error:
        raise ValueError(f"{source} cannot be read as a marker table: {str(error).rstrip('.')}.") from None


def _from_mapping(markers: Mapping[Any, Iterable[str]] | pd.Series) -> dict[str, list[str]]:
    _check_count(len(markers))
    lists = {}
    for cluster, genes in markers.items():
        if not isinstance(genes, Iterable) or isinstance(genes, Mapping):
            raise TypeError(
                f"The markers of {cluster!r} must be a list of genes, not {type(genes).__name__}."
            )
        listed = (
            split_names(genes)
            if isinstance(genes, str)
            else sorted(genes)
            if isinstance(genes, set)
            else genes
        )
        lists[cluster_name(cluster)] = [str(g).strip() for g in listed if not pd.isna(g) and str(g).strip()][
            :_KEPT
        ]
    if len(lists) < len(markers):
        raise ValueError(f"Some clusters have the same name as text: {listing(markers.keys())}.")
    return lists


def _check_count(n_clusters: int) -> None:
    if not 0 < n_clusters <= MAX_CLUSTERS:
        raise ValueError(f"There are {n_clusters:,} clusters with markers; 1 to {MAX_CLUSTERS:,} are needed.")


def _from_frame(table: pd.DataFrame) -> pd.DataFrame:
    indexed = table.index.name is not None or table.index.dtype.kind not in "iu"
    table = table.reset_index(drop=not indexed or table.index.name in table).rename(columns=str)
    if layouts.is_header(list(table)):
        return layouts.from_headed(table, "0")
    cells = table.astype(object).where(table.notna(), "").map(_as_text).to_numpy().tolist()
    return layouts.from_grid([list(table), *cells])


def _from_sheets(sheets: dict[str, Rows], name: str) -> pd.DataFrame:
    headed = {
        title: layouts.from_headed(table, title if len(sheets) > 1 else name)
        for title, rows in sheets.items()
        if (table := find_table(rows, layouts.is_header)) is not None
    }
    if not headed:
        return layouts.from_grid(max(sheets.values(), key=len))
    names = [cluster for long in headed.values() for cluster in long["cluster"].unique()]
    if len(set(names)) < len(names):
        raise ValueError(
            f"the sheets {listing(headed)} have clusters of the same name. Save one of them alone"
        )
    return pd.concat(headed.values())


def _as_text(cell: Any) -> str:
    listed = isinstance(cell, list | tuple | np.ndarray)
    return ", ".join(map(str, cell)) if listed else cluster_name(cell).strip()


def _clusters(long: pd.DataFrame, species: str | None, tissue: str | None) -> list[Cluster]:
    long = long.reset_index(drop=True)
    names = long["cluster"].astype(object).map(_as_text, na_action="ignore").replace("", None)
    if names.dropna().str.fullmatch(r"\d+[.,]0+").all():
        names = names.str.replace(r"[.,]0+", "", regex=True)
    if names.isna().any():
        # Merged cells give a name on each cluster's first row only.
        if not names.dropna().is_unique or pd.isna(names.iloc[0]):
            raise ValueError(f"the gene {long['gene'][names.isna()].iloc[0]!r} has no cluster")
        names = names.ffill()
    order = names.unique().tolist()
    _check_count(len(order))
    if all(name.isdigit() for name in order):
        order.sort(key=natural_key)
    long = long.assign(cluster=names, gene=long["gene"].astype(object).map(_as_text))
    tested = not long.columns.intersection(layouts.STATISTICS).empty
    ranked = dict(iter(_ranked(long).groupby("cluster", sort=False).head(_KEPT).groupby("cluster")))
    parts = {name: ranked.get(name, long[:0]) for name in order}
    lists = {name: _genes(part["gene"]) for name, part in parts.items()}
    clusters = from_lists(lists, species=species, tissue=tissue, chosen=not tested)
    return [_with_strongest(cluster, parts[cluster.name]) for cluster in clusters]


def _ranked(long: pd.DataFrame) -> pd.DataFrame:
    """Keep up-regulated genes, best first, by whichever statistics the table has."""
    if "fraction" in long and "fraction_rest" in long:
        long = long.assign(gain=long["fraction"] - long["fraction_rest"])
    long = long.dropna(axis=1, how="all")
    if signed := [column for column in ("change", "score", "gain") if column in long]:
        long = long[~(long[signed[0]] <= 0)]
    # Strong markers tie at p = 0, and among them the largest fold changes belong to rare genes.
    ascending = {"score": False, "rank": True, "p": True, "gain": False, "change": False}
    keys = {column: up for column, up in ascending.items() if column in long}
    return long.sort_values(list(keys), ascending=list(keys.values()), kind="stable") if keys else long


def _genes(cells: Iterable[str]) -> list[str]:
    return [gene_from_date(name) for cell in cells for name in split_names(gene_from_date(cell))][:_KEPT]


def _with_strongest(cluster: Cluster, part: pd.DataFrame) -> Cluster:
    """Add the leading markers that have the largest fold changes."""
    if "change" not in part:
        return cluster
    leading = part[part["p"] < _SIGNIFICANT] if "p" in part else part
    largest = leading.head(MAX_MARKERS).sort_values("change", ascending=False, kind="stable")
    genes = resolve(_genes(largest["gene"]), cluster.species)
    return replace(cluster, strongest=[gene for gene in genes if not gene.kind])
