"""SC-Arena's leaderboard."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from scllm.bench._arena.items import TASKS
from scllm.bench._arena.result import PUBLISHED, TOTAL, ArenaResult, arena_leaderboard

# Okabe and Ito's colours, which stay apart in colour blindness.
_COLOURS = dict(zip(TASKS, ("#56B4E9", "#E69F00", "#009E73", "#CC79A7", "#F0E442"), strict=True))
_NARROWEST_LABELLED = 0.035


def leaderboard(
    results: ArenaResult | Sequence[ArenaResult] | Mapping[str, ArenaResult] | pd.DataFrame = (),
    *,
    published: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Stack each model's scores in SC-Arena's tasks, with a 95% interval on the total.

    The paper's rows are paler and stand apart, because their prompts and perturbation task differ.

    Parameters
    ----------
    results
        Judged results of :func:`~scllm.bench.arena`, a mapping from names to them, or the table from
        :func:`~scllm.bench.arena_leaderboard`.
    published
        Whether to show the paper's rows.
    ax
        The axes to draw on.
    """
    table = results if isinstance(results, pd.DataFrame) else arena_leaderboard(results, published=published)
    table = table[published | (table["source"] != PUBLISHED)].reset_index(drop=True)
    if table.empty:
        raise ValueError("There is nothing to show: the table has no rows of your own.")
    paper = (table["source"] == PUBLISHED).to_numpy()
    rows = np.arange(len(table)) + paper * 0.9
    if ax is None:
        ax = plt.subplots(figsize=(8, 1.6 + 0.36 * len(table)), layout="constrained")[1]

    widths = table[list(TASKS)].fillna(0)
    starts, ends = widths.cumsum(axis=1) - widths, widths.sum(axis=1)
    reach = 1.12 * max(ends.max(), table[f"{TOTAL}_high"].fillna(0).max(), 50)
    for task, colour in _COLOURS.items():
        colours = [(colour, 0.45 if pale else 1.0) for pale in paper]
        bars = ax.barh(rows, widths[task], 0.72, starts[task], color=colours, edgecolor="white")
        labels = [f"{width:.0f}" if width > _NARROWEST_LABELLED * reach else "" for width in widths[task]]
        ax.bar_label(bars, labels, label_type="center", fontsize="small")
    ax.hlines(rows, table[f"{TOTAL}_low"], table[f"{TOTAL}_high"], color="black", linewidth=1.2)
    for row, end, (_, entry) in zip(rows, ends, table.iterrows(), strict=True):
        done = entry[list(TASKS)].notna().sum()
        text = f"{entry[TOTAL]:.0f}" if done == len(TASKS) else f"{done} of {len(TASKS)} tasks"
        place = np.fmax(end, entry[f"{TOTAL}_high"]), row
        ax.annotate(text, place, (4, 0), textcoords="offset points", va="center", fontsize="small")
    if paper.any():
        line = rows[paper].min() - 1.2
        ax.axhline(line, color="grey", linewidth=0.6)
        note = "Published: other prompts and another perturbation task, so not comparable"
        ax.text(0.01 * reach, line + 0.42, note, va="center", fontsize="small", color="dimgrey")

    names = [
        f"{entry.model} ({entry.note})" if entry.note and not pale else entry.model
        for entry, pale in zip(table.itertuples(), paper, strict=True)
    ]
    ax.set_yticks(rows, names, parse_math=False)
    ax.set(xlim=(0, reach), ylim=(rows.max() + 0.6, -0.6), xlabel="Score (100 for each task)")
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(False)
    handles = [Patch(color=colour, label=task) for task, colour in _COLOURS.items()]
    layout = {"ncols": len(TASKS), "columnspacing": 1, "handlelength": 1, "fontsize": "small"}
    ax.legend(handles=handles, loc="lower left", bbox_to_anchor=(0, 1), frameon=False, **layout)
    return ax
