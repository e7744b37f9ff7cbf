"""Verdicts and their evidence as tables."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from scllm.annotation.retrieval import Retrieval
from scllm.annotation.verdict import MANUAL, OK, Verdict
from scllm.knowledge import ontology, resolver
from scllm.markers.cluster import Cluster


def cluster_table(
    clusters: Sequence[Cluster], verdicts: Sequence[Verdict], markers: Sequence[Sequence[str]]
) -> pd.DataFrame:
    """Return one row for each cluster."""
    columns = {
        "label": pd.array([v.label for v in verdicts], object),
        "ontology_id": pd.array([v.id for v in verdicts], object),
        "confidence": np.round([v.confidence for v in verdicts], 3),
        "status": [v.status for v in verdicts],
        "rationale": [v.rationale for v in verdicts],
        "markers": [", ".join(genes) for genes in markers],
        "n_cells": pd.array([cluster.n_cells for cluster in clusters], "Int64"),
        "flags": [", ".join(v.flags) for v in verdicts],
        "ontology_name": pd.array([v.id and ontology.name(v.id) for v in verdicts], object),
    }
    return pd.DataFrame(columns, index=pd.Index([cluster.name for cluster in clusters], name="cluster"))


def one_spelling(table: pd.DataFrame) -> pd.DataFrame:
    """Give all clusters of one type one spelling: the user's own, else the one that most have."""

    def identity(label: str) -> object:
        found = resolver.match(label)
        return found.id if found and found.exact else resolver.name_key(label) or label

    automatic = table["status"] == OK
    labels = table.loc[automatic, "label"].to_list()
    by_use = [label for label, _ in Counter(labels).most_common()]
    usual = {
        identity(label): label for label in [*by_use[::-1], *table.loc[table["status"] == MANUAL, "label"]]
    }
    table = table.copy()
    table.loc[automatic, "label"] = [usual[identity(label)] for label in labels]
    return table


def candidate_table(retrievals: Sequence[Retrieval]) -> pd.DataFrame:
    """Return one row for each cluster and candidate, in the atlas's order of preference."""
    rows = [
        (r.cluster.name, c.kind.label, c.kind.id, c.probability, ", ".join(c.support))
        for r in retrievals
        for c in r.candidates
    ]
    columns = ["cluster", "label", "ontology_id", "probability", "support"]
    return pd.DataFrame(rows, columns=columns).astype({"probability": float})


def evidence_table(retrievals: Sequence[Retrieval], verdicts: Sequence[Verdict]) -> pd.DataFrame:
    """Return one row for each cluster and marker, best first, with its evidence for the given label."""
    rows = []
    for retrieval, verdict in zip(retrievals, verdicts, strict=True):
        cluster = retrieval.cluster
        entry = retrieval.vocabulary.find(verdict.label or "", verdict.id)
        weights = np.zeros(len(retrieval.genes)) if entry is None else retrieval.evidence_for(entry)
        supports = weights > 0 if entry is None else retrieval.supports(entry)
        for gene, *evidence in zip(retrieval.genes, weights, supports, strict=True):
            fractions = (cluster.expression and cluster.expression.of(gene.key)) or (np.nan, np.nan)
            rows.append((cluster.name, gene.symbol, *fractions, *evidence))
    types = {"fraction": float, "fraction_rest": float, "weight": float, "supports": bool}
    return pd.DataFrame(rows, columns=["cluster", "gene", *types]).astype(types)
