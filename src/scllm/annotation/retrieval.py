"""Candidate types for each cluster, from the atlas.

The answer is the label with the highest expected credit, where the right type earns 1 and another
of its family a half.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from scllm.annotation.scoring import FULLY_EXPRESSED, N_MARKERS, Scorer, Scores
from scllm.annotation.vocabulary import Vocabulary
from scllm.knowledge.atlas import Atlas
from scllm.knowledge.celltypes import CellType
from scllm.knowledge.genes import Gene
from scllm.markers.cluster import Cluster

N_CANDIDATES = 10
SUPPORT = 2.0
"""The evidence from one gene that counts as support for a type."""
# Intercept, expected credit and log evidence, from `scripts/fit_settings.py`.
CALIBRATION = (-3.18, 3.88, 0.55)

_CONTRAST_WEIGHT = 1.2
_MIN_CREDIT = 0.1
_MIN_GAIN = 0.05


@dataclass(frozen=True)
class Candidate:
    """A label that the atlas proposes."""

    kind: CellType
    probability: float
    support: list[str]
    """The cluster's markers that point to it."""


@dataclass(frozen=True, eq=False)
class Retrieval:
    """What the atlas makes of one cluster."""

    cluster: Cluster
    genes: list[Gene]
    """All that were weighed: the markers, and from a matrix also the largest and the contrasting ones."""
    contrast: list[Gene]
    """The genes that set the cluster apart from the others of its family."""
    vocabulary: Vocabulary
    evidence: np.ndarray
    """Genes × types."""
    posterior: np.ndarray
    strength: float
    """The evidence for the type that fits the markers best."""
    matched: bool
    """Whether the markers point to any label at all."""

    @cached_property
    def credit(self) -> np.ndarray:
        """The expected credit of each of the vocabulary's entries."""
        return self.posterior @ self.vocabulary.credit

    @cached_property
    def probability(self) -> np.ndarray:
        """The probability of each of the vocabulary's entries."""
        return self.posterior @ self.vocabulary.covers

    @cached_property
    def ranking(self) -> list[int]:
        """The best entry, then the likeliest others."""
        likeliest = np.argsort(-self.probability, kind="stable")[:N_CANDIDATES].tolist()
        return list(dict.fromkeys([int(self.credit.argmax()), *likeliest]))[:N_CANDIDATES]

    @cached_property
    def candidates(self) -> list[Candidate]:
        """The labels to choose from; none if the markers match nothing."""
        return [self.candidate(entry) for entry in self.ranking] if self.matched else []

    def evidence_for(self, entry: int) -> np.ndarray:
        """Return each gene's evidence for an entry."""
        return self.evidence[:, (self.vocabulary.covers[:, entry] * (self.posterior + 1e-30)).argmax()]

    def supports(self, entry: int) -> np.ndarray:
        """Tell which genes are evidence for an entry, and are found in clearly more of its cells."""
        return (self.evidence_for(entry) >= SUPPORT) & (self._gains >= _MIN_GAIN)

    @cached_property
    def _gains(self) -> np.ndarray:
        expression = self.cluster.expression
        fractions = (expression and expression.of(gene.key) for gene in self.genes)
        return np.array([pair[0] - pair[1] if pair else 1 for pair in fractions])

    def candidate(self, entry: int) -> Candidate:
        """Describe one of the vocabulary's entries for this cluster."""
        merit = self.supports(entry) * self.evidence_for(entry) / (1 + np.arange(len(self.genes)) / N_MARKERS)
        if self.cluster.expression:
            # A reader trusts the genes that they know, and that few other cells express.
            canonical = set(map(str.upper, self.vocabulary.entries[entry].markers))
            merit *= np.sqrt(np.abs(self._gains)) * [1 + (gene.key in canonical) for gene in self.genes]
        best = sorted(np.argsort(-merit, kind="stable")[:8].tolist())
        support = [self.genes[i].symbol for i in best if merit[i]]
        return Candidate(self.vocabulary.entries[entry], float(self.probability[entry]), support)

    def confidence(self, entry: int | None) -> float:
        """Return the expected agreement of an entry with an analyst's label."""
        credit = 0.0 if entry is None else self.credit[entry]
        return float(special.expit(np.dot(CALIBRATION, [1, credit, np.log(max(self.strength, 0.1))])))


def retrieve(
    clusters: Sequence[Cluster], atlas: Atlas, vocabulary: Vocabulary, n_genes: int | None = None
) -> list[Retrieval]:
    """Return what the atlas makes of each cluster."""
    scorer = Scorer(atlas, n_genes)
    scores = list(scorer.score(clusters))
    found = []
    for cluster, score, contrast in zip(clusters, scores, _contrasts(clusters, scores, atlas), strict=True):
        contrast = contrast[: n_genes or N_MARKERS]
        genes, evidence, posterior = score.genes, score.evidence, score.posterior
        if contrast:
            # Differences between related clusters choose the subtype, and leave the family as it is.
            extra = scorer.evidence(contrast)
            shifted = posterior * np.exp(_CONTRAST_WEIGHT * scorer.total(extra))
            posterior = shifted * atlas.family_totals(posterior) / (atlas.family_totals(shifted) + 1e-300)
            new = [i for i, gene in enumerate(contrast) if gene not in genes]
            genes, evidence = genes + [contrast[i] for i in new], np.vstack([evidence, extra[new]])
        posterior, strength = posterior.astype(np.float32), float(score.features["evidence"].max())
        matched = _beats_chance(score, atlas) and (posterior @ vocabulary.credit).max() > _MIN_CREDIT
        found.append(Retrieval(cluster, genes, contrast, vocabulary, evidence, posterior, strength, matched))
    return found


def _contrasts(clusters: Sequence[Cluster], scores: list[Scores], atlas: Atlas) -> list[list[Gene]]:
    families: dict[Any, dict[str, str]] = {}
    for cluster, score in zip(clusters, scores, strict=True):
        if cluster.contrast:
            likeliest = atlas.types[int(atlas.family_totals(score.posterior).argmax())]
            families.setdefault(cluster.contrast, {})[cluster.name] = f"{cluster.parent} {likeliest.family}"
    genes = {contrast: contrast(members) for contrast, members in families.items()}
    return [genes.get(cluster.contrast, {}).get(cluster.name, []) for cluster in clusters]


def _beats_chance(score: Scores, atlas: Atlas) -> bool:
    strength = score.features["evidence"].max()
    if not atlas.bundled:
        return bool(strength > 0)  # A user's short lists can match through one gene.
    # About nine in ten lists of random genes stay below this.
    chance = 3.0 + 0.35 * np.sqrt(min(sum(gene.known for gene in score.genes), N_MARKERS))
    expressed = score.features.get("family_expressed", np.zeros(len(atlas.types))) @ score.posterior
    return bool(strength > chance or expressed > 0.9 * FULLY_EXPRESSED)
