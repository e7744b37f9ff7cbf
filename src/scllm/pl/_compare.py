"""The labels against another column."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from scllm.get._container import Container, Data
from scllm.get._result import DEFAULT_KEY, locate
from scllm.markers.groups import Groups
from scllm.pl._canvas import INK, SMALL, TEXT, Canvas, check_size, shorten
from scllm.pl._labels import NO_LABEL, Selection, label_colours, wanted

_MAX_NUMBERED = 30


def compare(
    data: Data,
    other: str,
    key: str = DEFAULT_KEY,
    *,
    groups: Selection = None,
    normalize: Literal["label", "other"] = "label",
    mod: str | None = None,
    cmap: str = "Blues",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Show how the cells of each label divide over the values of another column.

    Columns are ordered so that matches lie on the diagonal. Up to 30 columns, each square also has
    its number of cells.

    Parameters
    ----------
    data
        An AnnData or MuData that was annotated.
    other
        A column of `.obs`, such as earlier labels, samples or another clustering; for a MuData also
        `"mod:column"`.
    key
        The `key_added` of the run, or of :func:`scllm.tl.roll_up`.
    groups
        The labels to show; by default all, up to 150.
    normalize
        Colour by the share of each `"label"`'s cells, or of each value of the `"other"` column.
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
    >>> scllm.pl.compare(adata, "cell_type")
    """
    if normalize not in {"label", "other"}:
        raise ValueError(f"`normalize` must be 'label' or 'other', not {normalize!r}.")
    container, key = _holder(data, key, mod)
    own = key if container.mod is None else f"{container.mod}:{key}"
    labels = container.groups(own, argument="key", at_least=1)
    values = container.groups(other, argument="other", at_least=1)
    counts = _counts(labels, values, groups, other)
    totals = counts.sum(axis=1).to_numpy()[:, None] if normalize == "label" else values.sizes[counts.columns]
    shares = counts.to_numpy() / totals
    order = np.lexsort((-shares.max(0), counts.to_numpy().argmax(0)))
    counts, shares = counts.iloc[:, order], shares[:, order]

    numbered = counts.shape[1] <= _MAX_NUMBERED
    width = max(0.36, 0.075 * len(f"{counts.max(axis=None):,}") + 0.08) if numbered else 0.23
    canvas = Canvas(ax, width * counts.shape[1], (0.3 if numbered else 0.22) * len(counts))
    ax = canvas.ax
    edges = (np.arange(n + 1) - 0.5 for n in counts.shape[::-1])
    mesh = ax.pcolormesh(
        *edges, np.ma.masked_equal(shares, 0), cmap=cmap, vmin=0, vmax=1, ec="#eef0f2", lw=0.5
    )
    for y, x in np.argwhere(shares * numbered):
        dark = np.dot(mesh.cmap(shares[y, x])[:3], [0.3, 0.59, 0.11]) < 0.55
        style: dict[str, Any] = SMALL | {"color": "white" if dark else INK}
        ax.text(x, y, f"{counts.iat[y, x]:,}", ha="center", va="center_baseline", **style)
    names = [shorten([*values.names, "(missing)"][i], 40) for i in counts.columns]
    ax.set_xticks(range(len(names)), names, **TEXT)
    for label in ax.get_xticklabels() if max(map(len, names)) > 2 else ():
        label.set(rotation=45 if numbered else 90, ha="right", va="center", rotation_mode="anchor")
    ax.tick_params(axis="x", length=0, pad=6)
    ax.spines[:].set_visible(False)
    colours = label_colours(container, key)
    canvas.rows(list(counts.index), [colours[label] for label in counts.index])
    ax.set_xlim(-0.5, len(names) - 0.5)
    ax.set_xlabel(other, weight="bold", **TEXT)
    ax.set_ylabel(key, weight="bold", **TEXT)
    whole = "row" if normalize == "label" else "column"
    canvas.colour_bar(mesh, f"Share of the\n{whole}'s cells", format=PercentFormatter(1))
    return canvas.finish(show)


def _holder(data: Data, key: str, mod: str | None) -> tuple[Container, str]:
    """Find a run's labels, or a column such as their coarser level, which has no result of its own."""
    try:
        return locate(data, key, mod)
    except KeyError:
        container = Container.of(data, mod)
        if key not in container.adata.obs:
            raise
        return container, key


def _counts(labels: Groups, values: Groups, groups: Selection, other: str) -> pd.DataFrame:
    """Count the cells of the chosen labels, by name, against the codes of the other column."""
    names = np.array([*labels.names, NO_LABEL], object)
    present = names[labels.sizes > 0]
    chosen = wanted(groups, present) or list(present)
    check_size(len(chosen), "labels", "Choose some with `groups`.")
    cells = np.isin(names, chosen)[labels.codes]
    rows, y = np.unique(labels.codes[cells], return_inverse=True)
    columns, x = np.unique(values.codes[cells], return_inverse=True)
    check_size(
        len(columns), f"values of {other!r}", "Choose fewer labels with `groups`, or a coarser column."
    )
    counts = np.bincount(y * len(columns) + x, minlength=len(rows) * len(columns))
    return pd.DataFrame(counts.reshape(len(rows), -1), names[rows], columns)
