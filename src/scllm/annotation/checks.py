"""Checks of a verdict against the data, reported as flags."""

import re
from collections import Counter
from dataclasses import replace
from functools import cache

from scllm.annotation.retrieval import SUPPORT, Retrieval
from scllm.annotation.verdict import OK, Verdict
from scllm.knowledge import genes
from scllm.knowledge.celltypes import LINEAGES, cell_types, nearest_type
from scllm.markers.cluster import Cluster

MIXED, LOW_QUALITY, CYCLING, FEW_CELLS = "mixed_lineages", "low_quality", "cycling", "few_cells"
UNEXPRESSED, UNRECOGNISED = "cites_unexpressed", "unrecognised_genes"

_PENALTIES = {MIXED: 0.7, LOW_QUALITY: 0.8, FEW_CELLS: 0.9, UNEXPRESSED: 0.6, UNRECOGNISED: 0.45}
_MIN_CELLS = 20
_MIN_RECOGNISED = 0.6
# These hold little RNA when healthy.
_SHALLOW_FAMILIES = {"megakaryocyte", "erythroid", "granulocyte", "T/NK", "B/plasma"}
_CLAUSES = re.compile(r"[.;]\s|\n|\b(?:but|while|whereas|although|despite)\b")
_NOT_A_CLAIM = re.compile(
    r"\b(?:no|not|non|nor|neither|without|lack\w*|absen\w*|negative|low\w*|little|minimal|weak\w*|missing"
    r"|rather|would|unlike|sparse\w*|rare\w*|only)\b|n['’]t",
    re.IGNORECASE,
)


def is_foreign(cluster: Cluster) -> bool:
    """Tell whether the genes are of a species that the atlas does not cover, or are not genes."""
    known, total = cluster.recognised
    return cluster.species not in {"human", "mouse"} or known < _MIN_RECOGNISED * total


def against_data(verdict: Verdict, retrieval: Retrieval) -> Verdict:
    """Flag a model's rationale that gives as evidence genes which the cluster does not express."""
    cluster = retrieval.cluster
    if verdict.status != OK or not cluster.expression:
        return verdict
    # "CD4+ T cell" names a type, and "CD14-" an absence.
    words = {
        word
        for clause in _CLAUSES.split(verdict.rationale)
        for word in re.findall(r"\b[A-Z][\w-]*\w\b(?![-−]|\+? T\b)", _NOT_A_CLAIM.split(clause)[0])
        if not re.search(r"\b(?:is|are|was|were) (?:\w+ )?(?:absent|not|low|missing|negative)", clause)
    }
    words -= {*re.findall(r"[\w-]+", verdict.label or ""), *(gene.symbol for gene in cluster.markers)}
    words = {word for word in words if word.isupper() or not word.isalpha() or len(word) > 4}
    cited = [gene for gene in genes.resolve(sorted(words), cluster.species) if gene.known and _spelt(gene)]
    unexpressed = []
    for gene in cited:
        inside, outside = cluster.expression.of(gene.key) or (0, 0)
        if inside < 0.01 or inside < min(0.1, outside):
            unexpressed.append(gene.symbol)
    if not unexpressed:
        return verdict
    note = f"\nCheck: the cluster shows little or no expression of {', '.join(unexpressed)}."
    return replace(_flagged(verdict, UNEXPRESSED), rationale=verdict.rationale + note)


def _spelt(gene: genes.Gene) -> bool:
    """Aliases such as DC or MHC are usually not meant as genes."""
    return gene.written in {gene.symbol, gene.symbol.upper()}


def of_cluster(verdict: Verdict, retrieval: Retrieval) -> Verdict:
    """Add the flags that follow from the cluster's own markers and size."""
    cluster = retrieval.cluster
    kind = nearest_type(verdict.id)
    leading = [genes.states().get(gene.key) for gene in cluster.informative[:20]]
    shallow = (cluster.relative_depth or 1) < 0.35 and not (kind and kind.family in _SHALLOW_FAMILIES)
    raised = {
        MIXED: _mixes_lineages(retrieval),
        LOW_QUALITY: shallow or sum(gene.kind == "mitochondrial" for gene in cluster.markers[:10]) >= 3,
        CYCLING: leading.count("cell cycle") >= max(3, len(leading) / 5),
        FEW_CELLS: cluster.n_cells is not None and cluster.n_cells < _MIN_CELLS,
        UNRECOGNISED: is_foreign(cluster),
    }
    for flag in filter(raised.get, raised):
        verdict = _flagged(verdict, flag)
    return verdict


def _flagged(verdict: Verdict, flag: str) -> Verdict:
    return replace(
        verdict, flags=(*verdict.flags, flag), confidence=verdict.confidence * _PENALTIES.get(flag, 1)
    )


@cache
def _canonical_for() -> dict[str, list[tuple[str, str]]]:
    """Return, for each gene, the common types that have it among their first markers."""
    types: dict[str, list[tuple[str, str]]] = {}
    for kind in cell_types().values():
        if kind.usage >= 4 and kind.family in LINEAGES:
            for gene in set(map(str.upper, kind.markers[:12])) - genes.states().keys():
                types.setdefault(gene, []).append((kind.label, LINEAGES[kind.family]))
    return types


def _mixes_lineages(retrieval: Retrieval) -> bool:
    """Look for canonical markers of another lineage that the best label does not explain."""
    if not retrieval.matched:
        return False
    best = retrieval.ranking[0]
    lineage = LINEAGES.get(retrieval.vocabulary.entries[best].family)
    unexplained = (
        g.key for g, e in zip(retrieval.genes, retrieval.evidence_for(best), strict=True) if e < SUPPORT
    )
    others = Counter(
        label for key in unexplained for label, its in _canonical_for().get(key, ()) if its != lineage
    )
    return lineage is not None and max(others.values(), default=0) >= 3
