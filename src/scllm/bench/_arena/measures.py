"""Scores that need no judge, each beside a trivial baseline."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from scllm.bench import _metrics
from scllm.bench._arena.answers import Answer, read
from scllm.bench._arena.baselines import Baseline
from scllm.bench._arena.items import Item
from scllm.bench._bootstrap import estimate

Similarity = Callable[[Sequence[str], Sequence[str]], np.ndarray]
"""Maps answers and references to a score for each pair."""

_LEXICAL = [*_metrics.MEANS, *_metrics.COUNTS]
_LOWER_IS_BETTER = {"ontology_distance", "repeated_genes"}
_MODEL = ""


def measure(
    items: Sequence[Item],
    answers: Sequence[Answer | None],
    baselines: Mapping[str, Mapping[str, Baseline]],
    bertscore: Similarity | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return each item's measures, and their means by task and metric. Baselines meet the same items."""
    answered = {(_MODEL, i): answer for i, answer in enumerate(answers) if answer}
    if not answered:
        return pd.DataFrame(index=range(len(items))), _table([])
    answered |= {
        (name, i): read(items[i], reply(items[i]))
        for _, i in list(answered)
        for name, reply in baselines.get(items[i].task, {}).items()
    }
    texts = [answer.text if answer.words is None else answer.words for answer in answered.values()]
    references = [items[i].reference for _, i in answered]
    values = pd.DataFrame([answer.measures for answer in answered.values()], dtype=float)
    values = values.join(_metrics.item_statistics(texts, references))
    if bertscore:
        values["bertscore"] = bertscore(texts, references)
    values.index = pd.MultiIndex.from_tuples(answered)
    rows = []
    for task, part in values.groupby(np.array([items[i].task for _, i in answered]), sort=False):
        rows += _summary(task, part, list(baselines.get(task, {})))
    return values.loc[_MODEL].drop(columns=_metrics.COUNTS).reindex(range(len(items))), _table(rows)


def _summary(task: str, values: pd.DataFrame, baselines: Sequence[str]) -> list[tuple]:
    own = values.loc[_MODEL]
    plain = [name for name in own.columns.difference(_LEXICAL, sort=False) if values[name].notna().any()]

    def combine(means: np.ndarray) -> np.ndarray:
        return np.concatenate([means[..., : len(plain)], _metrics.aggregate(means[..., len(plain) :])], -1)

    def estimates(name: str) -> np.ndarray:
        part = values.loc[name].where(own.notna())
        return estimate(part[[*plain, *_LEXICAL]].to_numpy(float), combine=combine)

    model, trivial = estimates(_MODEL), {name: estimates(name)[0] for name in baselines}
    rows = []
    for i, metric in enumerate([*plain, *_metrics.METRICS]):
        best = min if metric in _LOWER_IS_BETTER else max
        baseline = best(((means[i], name) for name, means in trivial.items()), default=(np.nan, None))
        rows.append(
            (task, metric, *model[:, i], own[metric].count() if metric in own else len(own), *baseline)
        )
    return rows


def _table(rows: Sequence[tuple]) -> pd.DataFrame:
    columns = ["task", "metric", "value", "value_low", "value_high", "n", "baseline", "baseline_name"]
    return pd.DataFrame(rows, columns=columns).set_index(["task", "metric"])
