"""The probability of each of the atlas's types: a softmax over a few weighted features."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import special

from scllm.knowledge import ontology
from scllm.knowledge.atlas import Atlas
from scllm.knowledge.celltypes import UMBRELLA, nearest_type
from scllm.knowledge.genes import Gene, states
from scllm.knowledge.tissues import match_tissue
from scllm.markers.cluster import Cluster, Expression

N_MARKERS = 30

WEIGHTS = {
    # Fitted by `scripts/fit_settings.py`.
    "evidence": 0.32,
    "relative_evidence": 5.97,
    "negative_markers": -0.59,
    "usage": 0.18,
    "sources": 0.4,
    "occurrence": 0.48,
    "never_occurs": -1.85,
    "umbrella": -0.64,
    # These need a matrix, and were chosen on a coarse grid.
    "matrix_evidence": 0.3,
    "matrix_umbrella": -1.5,
    "family_expressed": 8.0,
    "defining_highest": 5.0,
    "negative_expressed": -2.0,
    # Set by judgement.
    "within_parent": 4.0,
    "protein_evidence": 0.4,
    "negative_proteins": -2.0,
}

FULLY_EXPRESSED = 0.55
"""Beyond this, a family's markers are more abundant but no more present."""

_HALF_RANK = 30
_STATE_WEIGHT = 0.3
_CANONICAL, _DEFINING = 10, 4
_LOWEST_PEAK = 0.1
_BATCH = 256


@dataclass(frozen=True)
class Scores:
    """How well every type fits one cluster."""

    genes: list[Gene]
    evidence: np.ndarray
    """Genes × types."""
    features: dict[str, np.ndarray]

    @cached_property
    def posterior(self) -> np.ndarray:
        """The probability of each type."""
        return special.softmax(sum(WEIGHTS[name] * values for name, values in self.features.items()))


class Scorer:
    """Scores clusters against one atlas."""

    def __init__(self, atlas: Atlas, n_genes: int | None = None) -> None:
        self.atlas, self.n_genes = atlas, n_genes or N_MARKERS
        self._priors = cache(self._prior_features)
        self._negative_for: dict[str, list[int]] = {}
        for i, kind in enumerate(atlas.types):
            for gene in kind.negative:
                self._negative_for.setdefault(gene.upper(), []).append(i)
        self._columns: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def evidence(self, genes: Sequence[Gene]) -> np.ndarray:
        """Return the atlas's evidence, with little weight on genes of a state that any cell can be in."""
        evidence = self.atlas.evidence(genes)
        evidence[[self.atlas.bundled and gene.key in states() for gene in genes]] *= _STATE_WEIGHT
        return evidence

    @staticmethod
    def total(evidence: np.ndarray) -> np.ndarray:
        """Sum over ranked genes. Markers are correlated, so the sum grows as the root of their number."""
        weights = 1 / (1 + np.arange(len(evidence)) / _HALF_RANK)
        return weights @ evidence / max(float(np.linalg.norm(weights)), 1)

    def score(self, clusters: Sequence[Cluster]) -> Iterator[Scores]:
        """Yield the scores of each cluster."""
        for start in range(0, len(clusters), _BATCH):
            batch = clusters[start : start + _BATCH]
            rankings = [self._rankings(cluster) for cluster in batch]
            distinct = dict.fromkeys(gene for lists in rankings for genes in lists for gene in genes)
            evidence = dict(zip(distinct, self.evidence(list(distinct)), strict=True))
            for cluster, lists in zip(batch, rankings, strict=True):
                yield self._score(cluster, lists, evidence)

    def _rankings(self, cluster: Cluster) -> list[list[Gene]]:
        lists = [cluster.informative[: self.n_genes], cluster.strongest[: min(self.n_genes, N_MARKERS // 2)]]
        return [list(dict.fromkeys([*cluster.protein_genes, *genes])) for genes in lists if genes] or [[]]

    def _score(
        self, cluster: Cluster, lists: list[list[Gene]], evidence: Mapping[Gene, np.ndarray]
    ) -> Scores:
        def table(genes: list[Gene]) -> np.ndarray:
            return np.array([evidence[gene] for gene in genes]).reshape(-1, len(self.atlas.types))

        total = np.mean([self.total(table(genes)) for genes in lists], axis=0)
        features = {"evidence": total, "relative_evidence": total / (total.max() + 0.1)}
        genes = list(dict.fromkeys(gene for genes in lists for gene in genes))
        features["negative_markers"] = self._against(genes)
        features |= self._priors(match_tissue(cluster.tissue), cluster.parent)
        if cluster.expression:
            features |= {"matrix_evidence": total, "matrix_umbrella": features["umbrella"]}
            features |= self._expression_features(cluster.expression)
        if cluster.protein_genes:
            features["protein_evidence"] = self.total(self.evidence(cluster.protein_genes))
            features["negative_proteins"] = self._against(cluster.protein_genes)
        return Scores(genes, table(genes), features)

    def _against(self, genes: Sequence[Gene]) -> np.ndarray:
        """Count, up to two, the genes that speak against each type."""
        hits = np.array([i for gene in genes for i in self._negative_for.get(gene.key, ())], int)
        return np.minimum(np.bincount(hits, minlength=len(self.atlas.types)), 2)

    def _prior_features(self, tissues: frozenset[str], parent: str | None) -> dict[str, np.ndarray]:
        types = self.atlas.types
        # With no tissue named, types that are found everywhere are a little likelier.
        occurrence = np.array([t.occurrence(tissues) if tissues else 1.5 + t.tissues["*"] / 2 for t in types])
        features = {
            "usage": np.array([kind.usage for kind in types]),
            "sources": np.log1p(self.atlas.sources),
            "occurrence": occurrence,
            "never_occurs": occurrence == 0,
            "umbrella": np.array([kind.family == UMBRELLA for kind in types]),
        }
        if above := nearest_type(parent):
            kinship = [[ontology.is_a(kind.id, above.id), kind.family == above.family] for kind in types]
            features["within_parent"] = np.array(kinship) @ [0.25, 0.75]
        return features

    def _expression_features(self, expression: Expression) -> dict[str, np.ndarray]:
        """Score what a list cannot show: markers that all clusters share, and ones that are absent."""
        types, families = self.atlas.types, self.atlas.families
        if id(expression.columns) not in self._columns:
            self._columns[id(expression.columns)] = (
                _columns([kind.markers for kind in types], expression),
                _columns([kind.negative for kind in types], expression),
            )
        canonical, negative = self._columns[id(expression.columns)]
        fraction = np.append(expression.fraction, 0)
        # A gene is missing from a whole transcriptome because no cell expresses it, unlike from a subset.
        unmeasured = 1.0 if len(expression.columns) > 10_000 else 0.3
        weights = np.where(canonical == -1, unmeasured, canonical >= 0) + 1e-9
        inside = fraction[np.maximum(canonical, -1)]
        # Against the cluster with the most, as sequencing depth sets how high a fraction can get.
        peak = np.append(expression.peak, 0)[np.maximum(canonical, -1)]
        relative = np.minimum(inside / np.maximum(peak, _LOWEST_PEAK), 1)
        # Subtypes differ in how abundant their markers are, so only the best of each family counts.
        expressed = np.zeros(families.max() + 1)
        np.maximum.at(expressed, families, np.average(np.sqrt(inside), 1, weights))
        return {
            "family_expressed": np.minimum(expressed[families], FULLY_EXPRESSED),
            "defining_highest": np.average(relative[:, :_DEFINING], 1, weights[:, :_DEFINING]),
            "negative_expressed": fraction[np.maximum(negative, -1)].sum(1) / ((negative >= 0).sum(1) + 1),
        }


def _columns(lists: Sequence[Sequence[str]], expression: Expression) -> np.ndarray:
    """Return the columns of each list's first genes: -1 if not measured, and -2 past the list's end."""
    columns = np.full((len(lists), _CANONICAL), -2)
    for row, genes in zip(columns, lists, strict=True):
        row[: len(genes)] = [expression.columns.get(gene.upper(), -1) for gene in genes[:_CANONICAL]]
    return columns
