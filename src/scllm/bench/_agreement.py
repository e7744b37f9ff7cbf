"""Scores from ontology terms: 1 for the same term, a half for the same broad type."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from scllm.knowledge import ontology
from scllm.knowledge.celltypes import nearest_type


@dataclass(frozen=True)
class HouJi:
    """The agreement of Hou and Ji (Nature Methods, 2024), from their tables of broad types."""

    broad_types: Mapping[str, str]
    related: Mapping[str, str]

    @classmethod
    def read(cls, compiled: Path, relation: Path) -> "HouJi":
        """Read `compiled.csv` and `relation.csv`."""
        table = pd.read_csv(compiled).dropna(subset=["CLID", "type"])
        usual = table[["CLID", "type"]].value_counts(sort=False).sort_values(kind="stable").index
        pairs = pd.read_csv(relation, header=None).to_numpy()
        # As in their script, a broad type keeps only the first type that it is related to.
        return cls(dict(usual.to_list()), dict([*map(tuple, pairs), *map(tuple, pairs[:, ::-1])][::-1]))

    def _broad(self, term: str) -> str | None:
        known = ontology.current(term)
        lineage = [term, *(ontology.lineage(known) if known else ())]
        return next((self.broad_types[other] for other in lineage if other in self.broad_types), None)

    def __call__(self, predicted: str | None, true: str) -> float:
        """Score one term against the true one."""
        if not predicted or predicted == true:
            return float(predicted == true)
        first, second = self._broad(predicted), self._broad(true)
        if not first or not second:
            return 0.0
        return 0.5 * (
            first == second or self.related.get(first) == second or self.related.get(second) == first
        )


def family_agreement(predicted: str | None, true: str) -> float:
    """Score one term against the true one, with scllm's own families as the broad types."""
    first, second = ontology.current(predicted), ontology.current(true)
    if first and first == second:
        return 1.0
    kinds = nearest_type(first), nearest_type(second)
    return 0.5 if kinds[0] and kinds[1] and kinds[0].family == kinds[1].family else 0.0


def ontology_distance(predicted: str | None, true: str) -> float:
    """Return the steps between two terms. An answer with no term is as far as the root."""
    known = ontology.current(true)
    return ontology.distance(ontology.current(predicted) or ontology.ROOT, known) if known else float("nan")
