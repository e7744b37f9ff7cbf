"""Ranked markers of an AnnData's clusters, as a table or as evidence for annotation."""

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from scllm.knowledge.genes import Gene
from scllm.markers.cluster import MAX_MARKERS, Cluster, Expression
from scllm.markers.features import Features
from scllm.markers.groups import Groups
from scllm.markers.matrix import SCALED, choose_matrix
from scllm.markers.welch import Summary, p_values, top

if TYPE_CHECKING:
    from anndata import AnnData

MIN_CELLS = 2
SENTENCE_LENGTH = 100
_MIN_SCORE = 3


def marker_table(summary: Summary, eligible: np.ndarray, n_genes: int) -> pd.DataFrame:
    """Return each cluster's best features with scanpy's column names. One cell is too few to test."""
    features = summary.matrix.var.index.to_numpy()
    parts = []
    for i in np.flatnonzero(summary.sizes[:-1] >= MIN_CELLS).tolist():
        scores, freedom = summary.test(i)
        best = top(scores, eligible, n_genes)
        own, rest = summary.averages(i, best)
        plain, adjusted = p_values(scores, freedom, best)
        missing = np.full(len(best), np.nan)
        scaled = summary.matrix.kind == SCALED
        parts.append(
            {
                "group": np.full(len(best), i),
                "names": features[best],
                "scores": scores[best],
                "logfoldchanges": missing if scaled else _log_fold_change(own[0], rest[0]),
                "pvals": plain,
                "pvals_adj": adjusted,
                "pct_nz_group": own[2] if summary.has_fractions else missing,
                "pct_nz_reference": rest[2] if summary.has_fractions else missing,
            }
        )
    if not parts:
        raise ValueError("Every cluster has a single cell, which is too few to test.")
    table = pd.DataFrame({column: np.concatenate([part[column] for part in parts]) for column in parts[0]})
    table["group"] = pd.Categorical.from_codes(table["group"], summary.names).remove_unused_categories()
    return table


def _log_fold_change(own: np.ndarray, rest: np.ndarray) -> np.ndarray:
    return np.log2((np.expm1(own) + 1e-9) / (np.expm1(np.maximum(rest, 0)) + 1e-9))


def from_anndata(
    adata: "AnnData",
    groups: Groups,
    *,
    tissue: str | None = None,
    species: str | None = None,
    n_genes: int | None = None,
) -> list[Cluster]:
    """Return the evidence about each cluster, with the matrix and gene names chosen automatically."""
    matrix = choose_matrix(adata)
    features = Features(matrix, adata.var, species=species)
    return clusters(Summary(matrix, groups), features, [tissue] * len(groups.names), n_genes)


def clusters(
    summary: Summary, features: Features, tissues: Sequence[str | None], n_genes: int | None = None
) -> list[Cluster]:
    """Return the evidence about each cluster."""
    columns = features.columns(summary.sums[:, :, 0].sum(0))
    depths = summary.sums[:-1, :, 2] @ summary.matrix.genes / summary.sizes[:-1]
    typical_depth = max(float(np.median(depths)), 1)
    # Shrunk, so that a cluster of a few cells does not set the peak.
    shrunk = (
        summary.fractions(summary.averages(i)[0]) * n / (n + 5) for i, n in enumerate(summary.sizes[:-1])
    )
    peak = reduce(np.maximum, shrunk)
    contrast = partial(_contrast, summary, features)
    found = []
    for i, name in enumerate(summary.names):
        scores = summary.test(i)[0]
        own, rest = summary.averages(i)
        # Ribosomal genes alone can fill the top of a list, so the informative ones are ranked apart.
        n = max(n_genes or 0, MAX_MARKERS)
        best = top(
            scores, np.union1d(top(scores, features.all, n), top(scores, features.informative, n)), 2 * n
        )
        best = best[scores[best] > 0] if summary.sizes[i] >= MIN_CELLS else best[:0]
        fractions = Expression(columns, summary.fractions(own), summary.fractions(rest), peak)
        found.append(
            Cluster(
                name,
                [features.genes[column] for column in best],
                features.species,
                tissues[i],
                n_clear=int((scores[best] > _MIN_SCORE).sum()),
                n_cells=int(summary.sizes[i]),
                expression=None if summary.matrix.kind == SCALED else fractions,
                strongest=_strongest(features, scores, own[0] - rest[0]) if len(best) else [],
                contrast=contrast,
                relative_depth=depths[i] / typical_depth if summary.has_fractions else None,
                sentence=[
                    features.genes[column].symbol for column in top(own[0], features.all, SENTENCE_LENGTH)
                ],
                recognised=features.recognised,
            )
        )
    return found


def _strongest(features: Features, scores: np.ndarray, gain: np.ndarray) -> list[Gene]:
    clear = features.informative[scores[features.informative] > _MIN_SCORE]
    return list(dict.fromkeys(features.genes[column] for column in top(gain, clear, MAX_MARKERS)))


def _contrast(summary: Summary, features: Features, families: Mapping[str, str]) -> dict[str, list[Gene]]:
    narrowed = summary.among([families.get(name) for name in summary.names])
    genes = {}
    for i, name in enumerate(summary.names):
        if narrowed.n_compared(i) != summary.n_compared(i) and summary.sizes[i] >= MIN_CELLS:
            own, rest = narrowed.averages(i)
            genes[name] = _strongest(features, narrowed.test(i)[0], own[0] - rest[0])
    return genes
