"""Each cluster's confidence, and the labels that the atlas proposed."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from scllm.annotation.options import check_count
from scllm.annotation.retrieval import N_CANDIDATES
from scllm.annotation.verdict import OK
from scllm.get._container import Data
from scllm.get._result import DEFAULT_KEY
from scllm.pl._canvas import ACCENT, MUTED, RULE, SMALL, TEXT, Canvas, shorten
from scllm.pl._flags import flags_of
from scllm.pl._labels import Labelled, Selection, row_names

_MIN_PROBABILITY = 0.01
_OTHER = "#9aa5b1"
# In inches, which are also the units of the x axis.
_CONFIDENCE, _CANDIDATE, _GAP, _ROW = 1.0, 2.8, 0.15, 0.26
_LETTERS = 39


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

    The candidate that became the label is in bold. If none is, an LLM or the user chose another.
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
    canvas.rows(row_names(table), table["colour"].to_list())
    ax.set_xlim(0, starts[-1])
    ax.spines[:].set_visible(False)
    # In narrow Axes the text shrinks as far as it stays readable, and then the names get shorter.
    room = canvas.inches()[0] / starts[-1]
    scale = min(1, max(room, 0.75))
    letters = max(6, round(_LETTERS * room / scale) - len(" 100%"))

    def write(x: float, y: int, text: str, **options: Any) -> None:
        style = SMALL | {"fontsize": SMALL["fontsize"] * scale} | options
        ax.text(x + 0.05, y, text, va="center_baseline", **style)

    bars: list[tuple[int, float, float, float, str]] = []
    for y, (row, options) in enumerate(zip(table.itertuples(), rows, strict=True)):
        if pd.isna(row.confidence):
            write(0, y, "not estimated" if row.status == OK else row.status, color=MUTED)
        else:
            bars.append((y, 0, _CONFIDENCE, row.confidence, ACCENT))
            write(0, y, f"{row.confidence:.2f}")
        for start, option in zip(starts, options, strict=False):
            bars.append((y, start, _CANDIDATE, option.probability, ACCENT if option.chosen else _OTHER))
            write(start, y, shorten(option.label, letters), weight="bold" if option.chosen else "normal")
            write(start + _CANDIDATE - 0.1, y, percent(option.probability), ha="right")
        if flags := flags_of(row.flags):
            write(starts[-1] - 0.05, y, ", ".join(flag.name for flag in flags), color="#9a4a06")
    if bars:
        place, left, width, share, colour = (pd.Series(values) for values in zip(*bars, strict=True))
        ax.barh(place, width, 0.8, left, color=RULE, alpha=0.45, lw=0)
        ax.barh(place, width * share, 0.8, left, color=colour.to_list(), alpha=0.3, lw=0)

    headings = {0.0: "Confidence", starts[0]: "Candidates from the atlas"}
    headings |= {starts[-1]: "Flags"} if table["flags"].any() else {}
    ax.set_xticks(list(headings), list(headings.values()))
    ax.tick_params(axis="x", length=0, labeltop=True, labelbottom=False)
    for label in ax.get_xticklabels():
        label.set(ha="left", weight="bold", **TEXT | {"fontsize": TEXT["fontsize"] * scale})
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


def percent(share: float) -> str:
    """Write a share, without rounding a small one to nothing."""
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"
