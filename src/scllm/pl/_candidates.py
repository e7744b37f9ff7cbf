"""Each cluster's confidence, and the labels that the atlas proposed."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from scllm.annotation.options import check_count
from scllm.annotation.retrieval import N_CANDIDATES
from scllm.annotation.verdict import OK
from scllm.get._container import Data
from scllm.get._result import DEFAULT_KEY
from scllm.pl._canvas import MUTED, RULE, SMALL, TEXT, Canvas, shorten
from scllm.pl._flags import flags_of
from scllm.pl._labels import Labelled, Selection, row_names

_MIN_PROBABILITY = 0.01
# In inches, which are also the units of the x axis.
_CONFIDENCE, _CANDIDATE, _GAP, _ROW = 1.0, 2.5, 0.15, 0.26
_LETTERS_PER_INCH = 13.5


def candidates(
    data: Data,
    key: str = DEFAULT_KEY,
    *,
    groups: Selection = None,
    n_candidates: int = 3,
    mod: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Show each cluster's confidence and flags, and the atlas's candidates with their probabilities.

    The candidate that became the label is in colour. If none is, an LLM or the user chose another.
    Other candidates below 1% are left out.

    Parameters
    ----------
    data
        An AnnData or MuData that was annotated.
    key
        The `key_added` of that run.
    groups
        The clusters or labels to show; by default all, up to 150 clusters.
    n_candidates
        The most candidates for one cluster.
    mod
        The modality, if several hold `key`.
    ax
        Axes to draw in. By default a figure is made to fit.
    show
        Whether to show the figure; by default as scanpy does, unless `ax` is given.
    """
    check_count("n_candidates", n_candidates, N_CANDIDATES)
    labelled = Labelled.of(data, key, mod)
    table = labelled.select(groups)
    proposed = dict(list(labelled.result.candidates.groupby("cluster")))
    rows = [leading(proposed.get(row.Index), row, n_candidates) for row in table.itertuples()]
    starts = [_CONFIDENCE + _GAP + i * (_CANDIDATE + _GAP) for i in range(max(1, *map(len, rows)) + 1)]
    canvas = Canvas(ax, starts[-1], _ROW * len(table))
    ax = canvas.ax
    letters = max(8, int(_LETTERS_PER_INCH * _CANDIDATE * canvas.inches[0] / starts[-1]))

    bars = []
    for y, (row, options) in enumerate(zip(table.itertuples(), rows, strict=True)):
        if pd.isna(row.confidence):
            _write(ax, 0, y, "not estimated" if row.status == OK else row.status, color=MUTED)
        else:
            bars.append((y, 0, _CONFIDENCE, row.confidence, row.colour))
            _write(ax, 0, y, f"{row.confidence:.2f}")
        for start, option in zip(starts, options, strict=False):
            bars.append((y, start, _CANDIDATE, option.probability, row.colour if option.chosen else MUTED))
            _write(
                ax, start, y, shorten(option.label, letters), color=SMALL["color"] if option.chosen else MUTED
            )
            _write(ax, start + _CANDIDATE - 0.1, y, f"{option.probability:.0%}", ha="right")
        if flags := flags_of(row.flags):
            _write(ax, starts[-1] - 0.05, y, ", ".join(flag.name for flag in flags), color="#9a4a06")
    if bars:
        y, left, room, share, colour = (pd.Series(values) for values in zip(*bars, strict=True))
        ax.barh(y, room, 0.8, left, color=RULE, alpha=0.45, lw=0)
        ax.barh(y, room * share, 0.8, left, color=colour.to_list(), alpha=0.4, lw=0)

    headings = {0.0: "Confidence", starts[0]: "Candidates from the atlas"}
    headings |= {starts[-1]: "Flags"} if table["flags"].any() else {}
    ax.tick_params(axis="x", length=0, labeltop=True, labelbottom=False)
    ax.set_xticks(list(headings), list(headings.values()), ha="left", weight="bold", **TEXT)
    ax.spines[:].set_visible(False)
    canvas.rows(row_names(table), table["colour"].to_list())
    ax.set_xlim(0, starts[-1])
    return canvas.finish(show)


def leading(proposed: pd.DataFrame | None, row: Any, n: int) -> list[Any]:
    """Return a cluster's best candidates, always with the `chosen` one, which became its label."""
    if proposed is None:
        return []
    chosen = proposed["label"] == row.label
    if not chosen.any() and isinstance(row.ontology_id, str):
        chosen = proposed["ontology_id"] == row.ontology_id
    options = [
        o
        for o in proposed.assign(chosen=chosen).itertuples()
        if o.chosen or o.probability >= _MIN_PROBABILITY
    ]
    return sorted(sorted(options, key=lambda option: not option.chosen)[:n], key=lambda option: option.Index)


def _write(ax: Axes, x: float, y: int, text: str, **style: Any) -> None:
    ax.text(x + 0.05, y, text, va="center_baseline", **(SMALL | style))
