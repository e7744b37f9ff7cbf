"""The evidence for each label, as a dot plot."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from scllm.annotation.options import check_count
from scllm.get._container import Data
from scllm.get._result import DEFAULT_KEY
from scllm.markers.matrix import SCALED
from scllm.pl._canvas import MUTED, SMALL, TEXT, Canvas, shorten
from scllm.pl._labels import Labelled, Selection, row_names
from scllm.pl._panels import Expression, Panel

_MAX_GENES, _MAX_COLUMNS = 50, 500
_COLUMN, _ROW = 0.2, 0.24


def dotplot(
    data: Data,
    key: str = DEFAULT_KEY,
    *,
    groups: Selection = None,
    n_genes: int | None = None,
    standard_scale: bool = True,
    layer: str | None = None,
    use_raw: bool | None = None,
    mod: str | None = None,
    cmap: str = "Reds",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Show the genes that support each label, in every cluster.

    A manual label gets the atlas's markers of its type, whether or not the cells express them. Where
    no gene is known to support a label, the cluster's top markers stand in, and the heading says so.
    Scaled and translated values have no fraction of expressing cells, and are drawn as equal squares.

    Parameters
    ----------
    data
        An AnnData or MuData that was annotated.
    key
        The `key_added` of that run.
    groups
        The clusters or labels to show; by default all, up to 150 clusters.
    n_genes
        The most genes for one label; by default from 5 down to 2, as labels get more.
    standard_scale
        Colour each gene relative to its highest cluster. `False` shows the means themselves.
    layer
        A layer to show, instead of the matrix that the run used.
    use_raw
        Whether to show `.raw`, instead of the matrix that the run used.
    mod
        The modality, if several hold `key`.
    cmap
        The colour map.
    ax
        Axes to draw in. By default a figure is made to fit.
    show
        Whether to show the figure; by default as scanpy does, unless `ax` is given.

    Examples
    --------
    >>> scllm.pl.dotplot(adata, groups=["B cell", "4"], n_genes=8)
    """
    if n_genes is not None:
        check_count("n_genes", n_genes, _MAX_GENES)
    labelled = Labelled.of(data, key, mod)
    table = labelled.select(groups)
    expression = Expression(labelled, layer, use_raw)
    panels = expression.panels(table, n_genes)
    table = table.loc[[name for panel in panels for name in panel.clusters]]
    columns = [column for panel in panels for column in panel.columns]
    if not columns:
        raise ValueError(f"`{expression.summary.matrix.name}` holds no marker of these clusters.")
    if len(columns) > _MAX_COLUMNS:
        raise ValueError(f"{len(columns):,} genes are above the limit of {_MAX_COLUMNS}. Lower `n_genes`.")
    means, fractions = expression.averages(columns)
    scaled = expression.summary.matrix.kind == SCALED
    if standard_scale:
        means = means - means.min() if scaled else means
        means = (means / means.max()).fillna(0)

    canvas = Canvas(ax, _COLUMN * len(columns), _ROW * len(table))
    ax = canvas.ax
    _frame(canvas, panels, table)
    canvas.rows(row_names(table), table["colour"].to_list())
    ax.set_xlim(-0.5, len(columns) - 0.5)
    y, x = np.indices((len(table), len(columns))).reshape(2, -1)
    diameter = min(0.9 * 72 * min(canvas.inches() / [len(columns), len(table)]), 18)
    sized = expression.summary.has_fractions
    dots = ax.scatter(
        x,
        y,
        s=diameter**2 * (fractions.loc[table.index].to_numpy().ravel() if sized else 0.8),
        c=means.loc[table.index].to_numpy().ravel(),
        marker="o" if sized else "s",
        cmap=cmap,
        vmin=None if scaled and not standard_scale else 0,
        vmax=1 if standard_scale else None,
        edgecolors=MUTED,
        linewidths=0.25,
        zorder=2,
    )
    ax.set_xticks(
        range(len(columns)), [shorten(expression.symbols[i], 24) for i in columns], rotation=90, **TEXT
    )
    ax.tick_params(axis="x", length=0)
    unit = "relative to highest" if standard_scale else "scaled" if scaled else "log-normalised"
    canvas.colour_bar(dots, f"Mean expression,\n{unit}")
    if sized:
        keys = (
            Line2D([], [], ls="", marker="o", ms=diameter * share**0.5, mew=0, c=MUTED, label=f"{share:.0%}")
            for share in (0.1, 0.5, 1)
        )
        canvas.legend(keys, drop=0.85, title="Cells expressing", labelspacing=0.8)
    return canvas.finish(show)


def _frame(canvas: Canvas, panels: list[Panel], table: pd.DataFrame) -> None:
    """Head each label's genes, and tint them in that label's own clusters."""
    ax = canvas.ax
    ax.spines[:].set_visible(False)
    above = canvas.shifted(ax.get_xaxis_transform(), y=5)
    narrowest = min(len(panel.columns) for panel in panels if panel.columns)
    # Slanted headings run into each other over a single column.
    slant: dict[str, Any] = (
        {"rotation": 45, "va": "bottom"} if narrowest > 1 else {"rotation": 90, "va": "center"}
    )
    left = top = -0.5
    for panel in panels:
        width, height = len(panel.columns), len(panel.clusters)
        colour = table.loc[panel.clusters[0], "colour"]
        if width:
            ax.add_patch(
                Rectangle((left, top), width, height, fc=(colour, 0.2), ec=MUTED, lw=0.6, clip_on=False)
            )
            ends = [left + 0.12, left + width - 0.12]
            ax.plot(ends, [1, 1], c=colour, lw=4, solid_capstyle="butt", transform=above, clip_on=False)
            title = shorten(panel.title, 40) + ("" if panel.supports else " (top markers)")
            where = canvas.shifted(above, y=4)
            ax.text(left + width / 2, 1, title, transform=where, rotation_mode="anchor", **slant, **SMALL)
        left, top = left + width, top + height
        ax.axvline(left, c=MUTED, alpha=0.25, lw=0.5)
        ax.axhline(top, c=MUTED, alpha=0.25, lw=0.5)
