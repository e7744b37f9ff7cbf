"""From answers and true labels to tables of scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from scllm.bench import _metrics
from scllm.bench._agreement import HouJi, family_agreement, ontology_distance
from scllm.bench._bootstrap import estimate
from scllm.knowledge import ontology

OVERALL = "overall"
TERM_METRICS = ["agreement", "family_agreement", "ontology_distance"]


@dataclass(repr=False)
class Scores:
    """The outcome of a benchmark."""

    scores: pd.DataFrame
    """The row `overall` and one for each subset, with every metric and its 95% interval."""
    items: pd.DataFrame
    """One row for each item, with its answer and its own scores."""

    def __repr__(self) -> str:
        shown = [column for column in self.scores if not column.endswith(("_low", "_high"))]
        return self.scores.loc[OVERALL, shown].dropna().to_string(float_format="{:.4g}".format)


def references(label: str, names: Sequence[str], terms: Sequence[str]) -> list[str]:
    """Return the accepted names: the label, its ontology names and their synonyms."""
    known = [term for term in terms if term in ontology.terms()]
    return [
        label,
        *(names or map(ontology.name, known)),
        *(s for term in known for s in ontology.synonyms(term)),
    ]


def score_items(items: pd.DataFrame, hou_ji: HouJi | None = None) -> pd.DataFrame:
    """Add each item's scores, from its `answer`, `ontology_id`, `references` and `true_id`."""
    lexical = _metrics.item_statistics(map(_metrics.cleanse, items["answer"]), items["references"])
    measures = dict(zip(TERM_METRICS, (hou_ji, family_agreement, ontology_distance), strict=True))
    pairs = [
        [term if isinstance(term, str) else None for term in p]
        for p in items[["ontology_id", "true_id"]].to_numpy()
    ]
    terms = {
        name: [measure(predicted, true) if measure and true else np.nan for predicted, true in pairs]
        for name, measure in measures.items()
    }
    return pd.concat([items.assign(**terms), lexical.set_axis(items.index)], axis=1)


def summarise(items: pd.DataFrame, by: Sequence[str] = (), weight: str | None = None) -> pd.DataFrame:
    """Return the scores of all items, and of each subset that the columns `by` define."""
    subsets = {OVERALL: items}
    subsets |= {
        f"{column}: {name}": part for column in by for name, part in items.groupby(column, observed=True)
    }
    names = [*TERM_METRICS, *_metrics.METRICS]
    rows = {}
    for title, part in subsets.items():
        values = part[[*TERM_METRICS, *_metrics.MEANS, *_metrics.COUNTS]].to_numpy(float)
        point, low, high = estimate(values, part[weight].to_numpy(float) if weight else None, _combine)
        rows[title] = {
            "n": len(part),
            "n_with_id": part["true_id"].notna().sum(),
            **dict(zip(names, point, strict=True)),
        }
        for name, *ends in zip(names, low, high, strict=True):
            rows[title][f"{name}_low"], rows[title][f"{name}_high"] = ends
    return pd.DataFrame.from_dict(rows, orient="index")


def _combine(means: np.ndarray) -> np.ndarray:
    terms, lexical = np.split(means, [len(TERM_METRICS)], -1)
    return np.concatenate([terms, _metrics.aggregate(lexical)], -1)
