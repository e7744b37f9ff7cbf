"""Clusters of cells, read from `.obs`."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from scllm._utils.errors import listing

MAX_CLUSTERS = 10_000


@dataclass(frozen=True)
class Groups:
    """A partition of the cells. Cells with no cluster have the code `len(names)`."""

    names: list[str]
    codes: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        """The number of cells for each code."""
        return np.bincount(self.codes, minlength=len(self.names) + 1)

    def shares(self, column: pd.Series) -> list[dict[str, float]]:
        """Return each cluster's share of cells with each value of a column, largest first."""
        other = partition(column)
        pairs, counts = np.unique(self.codes * (len(other.names) + 1) + other.codes, return_counts=True)
        sizes = self.sizes
        shares: list[dict[str, float]] = [{} for _ in sizes]
        for i in np.argsort(-counts, kind="stable"):
            group, value = divmod(int(pairs[i]), len(other.names) + 1)
            if value < len(other.names):
                shares[group][other.names[value]] = counts[i] / sizes[group]
        return shares[:-1]


def natural_key(name: str) -> list[str | int]:
    """Sort `2` before `10`."""
    return [
        int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d{1,18})", name, flags=re.ASCII))
    ]


def cluster_name(value: object) -> str:
    """Return a cluster's name as text. Whole numbers that a missing value made floats lose their `.0`."""
    return str(int(value)) if isinstance(value, float | np.floating) and value.is_integer() else str(value)


def partition(column: pd.Series) -> Groups:
    """Group cells by a column's values, in the order of its categories, without unused ones."""
    values = pd.Categorical(column).remove_unused_categories()
    names = [cluster_name(value) for value in values.categories]
    order = list(dict.fromkeys(names))
    if not isinstance(column.dtype, pd.CategoricalDtype):
        order.sort(key=natural_key)
    position = {name: i for i, name in enumerate(order)}
    return Groups(order, np.array([*(position[name] for name in names), len(order)])[values.codes])


def read_groups(
    groupby: str,
    read: Callable[[str], pd.Series | None],
    columns: Iterable[str],
    *,
    argument: str = "groupby",
    at_least: int = 2,
) -> Groups:
    """Return the clusters in a column, or explain why it has none and which columns do."""
    column = read(groupby)
    problem = _problem(column, at_least)
    if column is None or problem:
        usable = [name for name in columns if not _problem(read(name), at_least)]
        advice = f"Usable columns: {listing(usable)}." if usable else "Cluster first, as with `sc.tl.leiden`."
        raise ValueError(f"`{argument}={groupby!r}` {problem}. {advice}")
    return partition(column)


def _problem(column: pd.Series | None, at_least: int) -> str:
    if column is None:
        return "is not a column of `.obs`"
    values = column.dropna().unique()
    if column.dtype.kind == "f" and (np.asarray(values, float) % 1 != 0).any():
        return "is continuous, not a clustering"
    if len(values) < at_least:
        return "has only one cluster, and markers need a second" if len(values) else "is empty"
    if len(values) > MAX_CLUSTERS:
        return f"has {len(values):,} distinct values, above the limit of {MAX_CLUSTERS:,} clusters"
    # Whole numbers such as `n_genes` take a new value every few cells.
    crowded = len(values) > 50 and len(values) > len(column) / (10 if column.dtype.kind in "iuf" else 1.5)
    if crowded and not isinstance(column.dtype, pd.CategoricalDtype):
        return f"looks continuous, with {len(values):,} distinct values (if it is not, make it categorical)"
    return ""
