"""Benchmark scores: methods side by side, by tissue, and against confidence."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from scllm._utils.errors import listing
from scllm.bench._report import OVERALL, TERM_METRICS
from scllm.pl._canvas import ACCENT, INK, MUTED, RULE, SMALL, TEXT, Canvas, check_size, shorten

Results: TypeAlias = Any | Sequence[Any] | Mapping[str, Any]

_METRICS = {
    "agreement": "Agreement",
    "family_agreement": "Agreement, by scllm's families",
    "rougeL": "ROUGE-L",
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "meteor": "METEOR",
    "bleu": "BLEU",
    "bleu1": "BLEU-1",
    "bleu2": "BLEU-2",
    "exact_match": "Exact match",
    "f1": "F1",
    "ontology_distance": "Steps apart in the ontology (lower is better)",
    "seconds_per_item": "Seconds per item (lower is better)",
}
_LOWER_IS_BETTER = {"ontology_distance", "seconds_per_item"}
_RUN, _PUBLISHED = "this run", "published"
_SOURCES: dict[str, dict[str, Any]] = {
    _RUN: {"label": "This run", "fc": ACCENT, "ec": ACCENT},
    "recomputed": {"label": "Recomputed from\nstored answers", "fc": "#9aa5b1", "ec": "#9aa5b1"},
    _PUBLISHED: {
        "label": "Published, on\nother items",
        "fc": "white",
        "ec": "#9aa5b1",
        "hatch": "////",
    },
}
_STRATEGIES = {"zero_shot": "zero-shot", "cot": "chain of thought"}
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = (ACCENT, "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = "osD^v"


def benchmark(
    results: Results, metric: str | None = None, *, ax: Axes | None = None, show: bool | None = None
) -> Axes:
    """Show methods side by side, with 95% intervals where there are any.

    Published figures are hatched and ranked apart, because they come from other items.

    Parameters
    ----------
    results
        A result of :func:`scllm.bench.soar`, :func:`~scllm.bench.compare` or
        :func:`~scllm.bench.soar_multiome`, a table from :func:`~scllm.bench.soar_stored` or
        :func:`~scllm.bench.soar_published`, a list of these, or a mapping from names to them.
    metric
        A column of the scores; by default the first there is of `agreement`, `family_agreement` and
        `rougeL`. Methods without it are left out: the paper has only `rougeL`, `meteor` and `bleu`.
    ax
        Axes to draw in. By default a figure is made to fit.
    show
        Whether to show the figure; by default as scanpy does, unless `ax` is given.

    Examples
    --------
    >>> scllm.pl.benchmark(scllm.bench.soar(), "rougeL")
    """
    table = pd.concat([_methods(name, result) for name, result in _named(results)], ignore_index=True)
    metric = _metric(metric, [table[table["source"] == _RUN], table])
    table = (
        table[["method", "source"]].join(_estimates(table, metric)).dropna(subset="value").drop_duplicates()
    )
    check_size(len(table), "methods", "Pass fewer results.")
    table = table.assign(published=table["source"] == _PUBLISHED)
    table = table.sort_values(["published", "value"], ascending=[True, metric in _LOWER_IS_BETTER])

    canvas = Canvas(ax, 4.2, 0.26 * len(table))
    ax = canvas.ax
    for y, row in enumerate(table.itertuples()):
        ax.barh(y, row.value, 0.7, lw=0.6, **_SOURCES[row.source])
        end = float(np.fmax(row.value, row.high))
        ax.annotate(
            _number(row.value, metric), (end, y), (4, 0), textcoords="offset points", va="center", **SMALL
        )
    ax.hlines(range(len(table)), table["low"], table["high"], color=INK, lw=1.1)
    if 0 < (n_published := table["published"].sum()) < len(table):
        ax.axhline(len(table) - n_published - 0.5, c=MUTED, lw=0.6, ls=":")
    # A number of items that a whole source shares stands once, in the legend.
    shared = {source: n.iloc[0] for source, n in table.groupby("source")["n"] if n.nunique(dropna=False) == 1}
    canvas.rows([_counted(r.method, np.nan if r.source in shared else r.n) for r in table.itertuples()])
    _score_axis(ax, metric, table, room=1.12)
    keys = {
        source: Patch(lw=0.6, **style) for source, style in _SOURCES.items() if source in {*table["source"]}
    }
    for source, n in shared.items():
        keys[source].set_label(_counted(_SOURCES[source]["label"], n))
    canvas.legend(keys.values())
    return canvas.finish(show)


def benchmark_tissues(
    results: Results,
    metric: str | None = None,
    *,
    by: str = "tissue",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Show the score in each tissue with its 95% interval, and the overall score as a dashed line.

    Parameters
    ----------
    results
        A result of :func:`scllm.bench.soar` or :func:`~scllm.bench.compare`, a list of these, or a
        mapping from names to them.
    metric
        A column of the scores; by default as in :func:`benchmark`.
    by
        The subsets: `"tissue"` or `"dataset"`, or `"true_label"` for :func:`~scllm.bench.compare`.
    ax
        Axes to draw in. By default a figure is made to fit.
    show
        Whether to show the figure; by default as scanpy does, unless `ax` is given.
    """
    runs = [(_run_name(name, result), _scores(result)) for name, result in _named(results)]
    metric = _metric(metric, [scores for _, scores in runs])
    parts = [_subsets(scores, by, metric) for _, scores in runs]
    everything = pd.concat(parts)
    subsets = everything.groupby(level=0).agg(value=("value", "mean"), n=("n", "max"), same=("n", "nunique"))
    subsets = subsets.sort_values("value", ascending=metric in _LOWER_IS_BETTER)
    check_size(len(subsets), "subsets", "Plot `.scores` in parts.")

    canvas = Canvas(ax, 4.2, (0.14 + 0.1 * len(runs)) * len(subsets))
    ax, handles = canvas.ax, []
    for i, ((name, scores), part, style) in enumerate(zip(runs, parts, _styles(), strict=False)):
        y = subsets.index.get_indexer(part.index) + (i - (len(runs) - 1) / 2) * 0.7 / len(runs)
        ax.hlines(y, part["low"], part["high"], color=style["color"], lw=1.1, alpha=0.6)
        handles += ax.plot(part["value"], y, ls="", ms=5, label=shorten(name), clip_on=False, **style)
        ax.axvline(_estimates(scores, metric).loc[OVERALL, "value"], c=style["color"], lw=0.8, ls="--")
    canvas.rows([_counted(row.Index, row.n if row.same == 1 else np.nan) for row in subsets.itertuples()])
    _score_axis(ax, metric, everything, room=1.02)
    canvas.legend([*handles, Line2D([], [], c=MUTED, lw=0.8, ls="--", label="Overall")])
    return canvas.finish(show)


def calibration(results: Results, *, ax: Axes | None = None, show: bool | None = None) -> Axes:
    """Show agreement against confidence, in each fifth of a benchmark's items.

    Points on the diagonal mean that confidence predicts agreement; points below it, overconfidence.

    Parameters
    ----------
    results
        A result of :func:`scllm.bench.soar`, a list of these, or a mapping from names to them.
    ax
        Axes to draw in. By default a figure is made to fit.
    show
        Whether to show the figure; by default as scanpy does, unless `ax` is given.
    """
    runs = [(_run_name(name, r), getattr(r, "calibration", pd.DataFrame())) for name, r in _named(results)]
    if lacking := [name for name, fifths in runs if fifths.empty]:
        raise ValueError(
            f"There is no confidence to plot for {listing(lacking)}. It needs a result of `scllm.bench.soar` "
            "with the 'grounded' strategy or a consensus."
        )
    metrics = {fifths.columns.drop(["confidence", "n"])[0] for _, fifths in runs}
    if len(metrics) > 1:
        raise ValueError(
            f"These results have different metrics, {listing(sorted(metrics))}. Plot them apart."
        )
    metric = metrics.pop()
    canvas = Canvas(ax, 3.4, 3.4)
    ax, handles = canvas.ax, []
    for (name, fifths), style in zip(runs, _styles(), strict=False):
        label = _counted(name, fifths["n"].sum())
        handles += ax.plot(
            fifths["confidence"], fifths[metric], ms=5, lw=1.2, label=label, clip_on=False, **style
        )
    handles += ax.plot([0, 1], [0, 1], c=MUTED, lw=0.8, ls="--", label="Perfect calibration", zorder=1)
    ax.set(xlim=(0, 1), ylim=(0, 1))
    ax.grid(color=RULE, lw=0.6)
    ax.set_xlabel("Mean confidence", **TEXT)
    ax.set_ylabel(_METRICS[metric], **TEXT)
    canvas.legend(handles)
    return canvas.finish(show)


def _styles() -> list[dict[str, Any]]:
    pairs = zip(_COLOURS * len(_MARKERS), cycle(_MARKERS))
    return [{"color": colour, "marker": marker} for colour, marker in pairs]


def _score_axis(ax: Axes, metric: str, table: pd.DataFrame, room: float) -> None:
    ax.set_xlim(0, room * (table[["value", "high"]].max(axis=None) or 1))
    intervals = ", with 95% interval" if table["high"].notna().any() else ""
    ax.set_xlabel(_METRICS.get(metric, metric) + intervals, **TEXT)
    ax.grid(axis="x", color=RULE, lw=0.6)


def _number(value: float, metric: str) -> str:
    return f"{value:.2f}" if metric in {*TERM_METRICS, *_LOWER_IS_BETTER} else f"{value:,.1f}"


def _counted(name: str, n: float) -> str:
    return name if pd.isna(n) else f"{name}, n = {n:,.0f}"


def _named(results: Results) -> list[tuple[str | None, Any]]:
    if isinstance(results, Mapping):
        named: list[tuple[str | None, Any]] = [(str(name), result) for name, result in results.items()]
    elif isinstance(results, list | tuple):
        named = [(None, result) for result in results]
    else:
        named = [(None, results)]
    if not 0 < len(named) <= len(_styles()):
        raise ValueError(f"Pass between 1 and {len(_styles())} results, not {len(named)}.")
    return named


def _scores(result: Any) -> pd.DataFrame:
    if not isinstance(scores := getattr(result, "scores", None), pd.DataFrame):
        raise TypeError(f"Expected a result of `scllm.bench`, with `.scores`, not {type(result).__name__}.")
    return scores


def _methods(name: str | None, result: Any) -> pd.DataFrame:
    """Return a row for each method of a result, with its `source`."""
    table = getattr(result, "comparison", result)
    if not (isinstance(table, pd.DataFrame) and {"method", "source"} <= {*table}):
        scores = _scores(result)
        if OVERALL in scores.index:
            return scores.loc[[OVERALL]].assign(method=name or "labels", source=_RUN)
        return scores.assign(method=[f"{name or 'scllm'}, {row}" for row in scores.index], source=_RUN)
    methods = [
        name if name and source == _RUN else ", ".join(filter(None, [method, _STRATEGIES.get(strategy)]))
        for method, strategy, source in table.reindex(columns=["method", "strategy", "source"]).to_numpy()
    ]
    return table.assign(method=methods)


def _run_name(name: str | None, result: Any) -> str:
    return name or _methods(None, result)["method"].iloc[0]


def _metric(metric: str | None, tables: list[pd.DataFrame]) -> str:
    """Check a metric, or choose the first that all the tables with rows have."""
    tables = [table.dropna(axis=1, how="all") for table in tables if len(table)]
    usable = [name for name in _METRICS if all(name in table for table in tables)]
    if (metric := metric or next(iter(usable), None)) is None or metric not in usable:
        raise ValueError(f"These results have no metric {metric!r}. Choose from {listing(usable, 20)}.")
    return metric


def _estimates(scores: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return one metric, its interval, and the number of items behind it."""
    columns = [metric, f"{metric}_low", f"{metric}_high", "n_with_id" if metric in TERM_METRICS else "n"]
    return scores.reindex(columns=columns).set_axis(["value", "low", "high", "n"], axis=1).astype(float)


def _subsets(scores: pd.DataFrame, by: str, metric: str) -> pd.DataFrame:
    kinds = [name.partition(": ")[0] if ": " in name else None for name in scores.index]
    if by not in kinds:
        choices = listing(dict.fromkeys(filter(None, kinds)))
        raise ValueError(f"This result has no scores by {by!r}. The choices for `by` are: {choices}.")
    part = _estimates(scores[[kind == by for kind in kinds]], metric).dropna(subset="value")
    if part.empty:
        raise ValueError(f"{metric!r} is not recorded by {by!r}. Choose another `metric`.")
    return part.rename(index=lambda name: name.partition(": ")[2])
