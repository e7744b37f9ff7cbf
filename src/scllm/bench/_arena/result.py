"""Scores with intervals, paired comparisons and the leaderboard."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scllm.bench._arena.items import TASKS
from scllm.bench._bootstrap import estimate

TOTAL = "total"
THIS_RUN, PUBLISHED = "this run", "published"
_ESTIMATE = ["score", "score_low", "score_high"]
_HEADLINES = dict(
    zip(
        TASKS,
        ("hierarchical_f1", "hierarchical_f1", "marker_recall", "direction_accuracy", "rougeL"),
        strict=True,
    )
)


@dataclass(repr=False, eq=False)
class ArenaResult:
    """The outcome of :func:`arena` or :func:`judge_annotations`."""

    items: pd.DataFrame
    """One row for each item: `task`, `id`, `prompt`, `reply`, `answer`, `truth`, `knowledge`, the judges'
    mean `score` from 0 to 5, their `reason`, any `error`, and the measures that need no judge."""
    metrics: pd.DataFrame
    """The scores that need no judge, by task and metric, each with its interval and a trivial baseline."""
    verdicts: pd.DataFrame
    """One row for each judge and answer."""
    params: dict[str, Any]
    """The models, settings and versions of the run."""
    usage: dict[str, float]
    """Requests, tokens, seconds and cost, of the model and the judges together."""

    @cached_property
    def scores(self) -> pd.DataFrame:
        """One row for each task.

        `score` is 20 times the mean grade, with a 95% interval, and missing without a judge. Of the
        `n` items, `failed` have no answer or no grade and are left out of it, and `unformatted` were
        answered without the tags asked for. `metric`, `value` and `baseline` repeat the task's main
        row of `metrics`.
        """
        tasks = self.items.groupby("task", sort=False)
        table = _estimates(self._grades, self._weights).drop(TOTAL, errors="ignore")
        table = table.assign(
            n=tasks.size(),
            failed=tasks["status"].agg(lambda status: (status != "ok").sum()),
            unformatted=tasks["unformatted"].sum(),
            metric=table.index.map(_HEADLINES),
        )
        return table.join(self.metrics[["value", "baseline"]], on=["task", "metric"])

    @property
    def total(self) -> pd.Series:
        """The sum of the five tasks' scores, out of 500, with its interval, if all were judged."""
        return _estimates(self._grades, self._weights).reindex([TOTAL]).loc[TOTAL]

    @cached_property
    def _grades(self) -> pd.DataFrame:
        """Items × tasks, from 0 to 100. The items about one cell share a row, and are resampled together."""
        items = self.items
        # Answers that a rule settled are no sample of the rest, so they cannot stand for a failed judge.
        asked = items["score"].where(~items["by_rule"]).groupby(items["task"]).transform("count")
        lost = (items["status"] == "unjudged").groupby(items["task"]).transform("any")
        grades = items.assign(score=20 * items["score"].mask(lost & (asked == 0)))
        return grades.pivot(index="id", columns="task", values="score")[items["task"].unique()]

    @property
    def _weights(self) -> np.ndarray | None:
        if "n_cells" not in self.items:
            return None
        return self.items.set_index("id")["n_cells"].loc[self._grades.index].to_numpy(float)

    def versus(self, other: "ArenaResult") -> pd.DataFrame:
        """Return how far this result is ahead of another, on the items that both have a grade for.

        Pairing the items gives a narrower interval than the two scores' own suggest.

        Parameters
        ----------
        other
            A result for the same data, from the same judges.

        Returns
        -------
        For each shared task, and the total if all five are, the `difference` with its 95% interval.
        """
        if self.params["judges"] != other.params["judges"]:
            raise ValueError(
                f"The results have different judges ({self.params['judges']} and {other.params['judges']}), "
                "so a difference may be the judges'."
            )
        shared = self.items.merge(other.items, on=["task", "id"])
        if (shared["truth_x"] != shared["truth_y"]).any() or (shared["prompt_x"] != shared["prompt_y"]).any():
            raise ValueError("The results are for different data, so their items cannot be paired.")
        gaps = (self._grades - other._grades).reindex_like(self._grades).dropna(axis=1, how="all")
        if gaps.empty:
            raise ValueError("The results have no judged item in common.")
        table = _estimates(gaps, self._weights).assign(n=gaps.count())
        table["n"] = table["n"].fillna(gaps.count().sum()).astype(int)
        return table.rename(columns=lambda name: name.replace("score", "difference"))

    def __repr__(self) -> str:
        text = self.scores.dropna(axis=1, how="all").to_string(
            float_format="{:.1f}".format, index_names=False
        )
        total, low, high = self.total
        return text if np.isnan(total) else f"{text}\nTotal: {total:.1f} of 500 ({low:.1f} to {high:.1f})"


def _estimates(grades: pd.DataFrame, weights: np.ndarray | None) -> pd.DataFrame:
    """Return the mean of each task and, if all five are there, their sum."""

    def with_total(means: np.ndarray) -> np.ndarray:
        return np.concatenate([means, means.sum(-1, keepdims=True)], -1)

    values = estimate(grades.to_numpy(float), weights, with_total)
    table = pd.DataFrame(values.T, pd.Index([*grades, TOTAL], name="task"), _ESTIMATE)
    return table if len(grades.columns) == len(TASKS) else table.drop(TOTAL)


def arena_leaderboard(
    results: ArenaResult | Sequence[ArenaResult] | Mapping[str, ArenaResult] = (), *, published: bool = True
) -> pd.DataFrame:
    """Rank judged runs of SC-Arena, above the paper's rows.

    The published rows are context and are ranked apart: the prompts differ in every task, and the
    perturbation task, and with it the total, is another test than the paper's.

    Parameters
    ----------
    results
        Results of :func:`arena`, or a mapping from the names to show to them.
    published
        Whether to add the paper's rows.

    Returns
    -------
    A row for each `model`, best first, with its `source`, `judge`, number of items `n` and `failed`
    ones, each task's score and the `total`, and the ends of their intervals.
    """
    listed = [results] if isinstance(results, ArenaResult) else results
    named = listed.items() if isinstance(listed, Mapping) else [(r.params["llm"], r) for r in listed]
    mixed = len({tuple(result.params["judges"]) for _, result in named}) > 1
    runs = pd.DataFrame([_row(name, result, name_judge=mixed) for name, result in named])
    parts = [runs.sort_values([TOTAL, *TASKS], ascending=False)] if len(runs) else []
    if published:
        paper = pd.read_csv(Path(__file__).with_name("published.tsv"), sep="\t")
        parts.append(paper.assign(source=PUBLISHED, judge="gpt-4o-mini"))
    if not parts:
        raise ValueError("There is nothing to rank: pass results, or keep `published=True`.")
    scores = [*TASKS, TOTAL]
    ends = [f"{name}_{end}" for name in scores for end in ("low", "high")]
    columns = ["model", "source", "judge", "n", "failed", *scores, *ends, "note"]
    table = pd.concat(parts, ignore_index=True).reindex(columns=columns)
    return table.astype({"n": "Int64", "failed": "Int64", "note": object}).fillna({"note": ""})


def _row(name: str, result: ArenaResult, *, name_judge: bool) -> dict[str, Any]:
    if not (judge := ", ".join(result.params["judges"])):
        raise ValueError(f"{name} was run without a judge, so it has no scores to rank. See its `.metrics`.")
    notes = {
        "own data": result.params["data"] == "own",
        "a sample": result.params["limit"],
        f"judged by {judge}": name_judge,
    }
    row = {"model": name, "source": THIS_RUN, "judge": judge, **result.scores[["n", "failed"]].sum()}
    row["note"] = ", ".join(note for note, holds in notes.items() if holds)
    table = _estimates(result._grades, result._weights).reindex([*TASKS, TOTAL])
    for task, values in table.iterrows():
        row |= {column.replace("score", task): value for column, value in values.items()}
    return row
