"""A stored result as the plots show it: the clusters that are present, with their colours."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import cycle
from typing import TypeAlias

import numpy as np
import pandas as pd
from matplotlib import rcParams
from matplotlib.colors import is_color_like, to_hex
from scanpy.plotting import palettes

from scllm._utils.errors import listing
from scllm.get import _result
from scllm.get._container import Container, Data
from scllm.markers.groups import Groups, cluster_name
from scllm.pl._canvas import check_size, shorten

NO_LABEL, NO_COLOUR = "(no label)", "#d3d3d3"

Selection: TypeAlias = str | int | Iterable[str | int] | None


@dataclass(frozen=True)
class Labelled:
    """A result and the cells that it describes."""

    container: Container
    result: _result.Result
    groups: Groups
    table: pd.DataFrame
    """The rows of `groups`, with the `colour` of each and the label that is `shown` in `.obs`."""

    @classmethod
    def of(cls, data: Data, key: str, mod: str | None) -> "Labelled":
        """Read a result. The object may have been subset, and its labels renamed, since the run."""
        container, key = _result.locate(data, key, mod)
        result = _result.read(container, key)
        groups = _result.current_groups(container, key, result)
        first_cells = np.unique(groups.codes, return_index=True)[1][: len(groups.names)]
        shown = [
            NO_LABEL if pd.isna(v) else cluster_name(v) for v in container.adata.obs[key].iloc[first_cells]
        ]
        colours = label_colours(container, key)
        table = result.clusters.loc[groups.names].assign(
            shown=shown, colour=[colours[label] for label in shown], n_cells=groups.sizes[:-1]
        )
        return cls(container, result, groups, table)

    def select(self, groups: Selection) -> pd.DataFrame:
        """Return the rows of some clusters or labels, if they fit in a plot."""
        table = self.table
        if (names := wanted(groups, [*table.index, *table["shown"]])) is not None:
            table = table[table.index.isin(names) | table["shown"].isin(names)]
        check_size(
            len(table), "clusters", "Choose some clusters or labels with `groups`, or use `pl.report`."
        )
        return table


def wanted(groups: Selection, known: Iterable[str]) -> list[str] | None:
    """Return the names in a `groups` argument, all of which must be known."""
    if groups is None:
        return None
    several = isinstance(groups, Iterable) and not isinstance(groups, str)
    names = [cluster_name(name) for name in (groups if several else [groups])]  # type: ignore[union-attr]
    choices = dict.fromkeys(known)
    if (missing := [name for name in names if name not in choices]) or not names:
        problem = f"names {listing(missing)}, which the data lacks" if missing else "is empty"
        raise ValueError(f"`groups` {problem}. Choose from {listing(choices, 30)}.")
    return names


def row_names(table: pd.DataFrame) -> list[str]:
    """Name each cluster with its label."""
    return [
        shorten(label) if name == label else f"{shorten(label, 44)} · {shorten(name, 24)}"
        for name, label in table["shown"].items()
    ]


def label_colours(container: Container, key: str) -> dict[str, str]:
    """Return the colours that scanpy or muon gave a column, or else those that scanpy would give it."""
    adata, data = container.adata, container.data
    for holder, column in ((adata, key), (data, f"{container.mod}:{key}")):
        if column in holder.obs and (stored := holder.uns.get(f"{column}_colors")) is not None:
            labels = _categories(holder.obs[column])
            covers = len(stored) >= len(labels) and set(labels) >= set(_categories(adata.obs[key]))
            if covers and all(map(is_color_like, stored)):
                return dict(zip(labels, map(to_hex, stored), strict=False)) | {NO_LABEL: NO_COLOUR}
    return default_colours(_categories(adata.obs[key]))


def default_colours(labels: list[str]) -> dict[str, str]:
    """Return scanpy's default colours. Where it has too few and uses grey, they repeat."""
    options = rcParams["axes.prop_cycle"].by_key().get("color", []), palettes.default_20, palettes.default_28
    palette = next((colours for colours in options if len(colours) >= len(labels)), palettes.default_102)
    return dict(zip(labels, map(to_hex, cycle(palette)), strict=False)) | {NO_LABEL: NO_COLOUR}


def _categories(column: pd.Series) -> list[str]:
    return [cluster_name(label) for label in pd.Categorical(column).categories]
