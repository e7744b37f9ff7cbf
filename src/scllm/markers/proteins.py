"""Surface proteins from CITE-seq as further evidence."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from scllm.knowledge import genes
from scllm.knowledge.genes import Gene
from scllm.markers.cluster import Cluster
from scllm.markers.groups import Groups
from scllm.markers.matrix import SCALED, describe
from scllm.markers.welch import Summary, top

MAX_ANTIBODIES = 2000
_N_PROTEINS = 6
_MIN_SCORE, _MIN_GAIN = 3.0, 0.25
_CONTROL = re.compile(r"^(?:mouse|rat|hamster)?.?igg\d|isotype|control|ctrl", re.IGNORECASE)
# Antigens whose names are no alias of their gene, or are an alias of several.
_ANTIGENS = {
    **{"CD3": "CD3E", "CD8": "CD8A", "CD16": "FCGR3A", "CD32": "FCGR2A", "CD64": "FCGR1A", "CD25": "IL2RA"},
    **{"HLA-DR": "HLA-DRA", "IGM": "IGHM", "IGD": "IGHD", "FCERIA": "FCER1A", "TCRVD2": "TRDV2"},
    **{"CD45RA": "", "CD45RO": "", "CD45R": "", "B220": "", "TCR": ""},
}


def with_proteins(
    clusters: list[Cluster], values: Any, names: pd.Index, groups: Groups, parents: list[str | None]
) -> list[Cluster]:
    """Add each cluster's enriched antibodies, from a matrix of cells × antibodies."""
    if len(names) > MAX_ANTIBODIES:
        raise ValueError(
            f"`protein` has {len(names):,} features; the limit is {MAX_ANTIBODIES:,} antibodies."
        )
    values = values.compute() if hasattr(values, "compute") else values[:]
    values = (values.toarray() if sparse.issparse(values) else np.asarray(values)).astype(np.float32)
    matrix = describe(values, pd.DataFrame(index=range(len(names))), "protein")
    if matrix.counted is not None:
        # The centred log-ratio, as a few abundant antibodies would dominate a total.
        np.log1p(values, out=values)
        values -= values.mean(1, keepdims=True)
    summary = Summary(replace(matrix, kind=SCALED), groups).among(parents)
    eligible = np.flatnonzero([not _CONTROL.search(name) for name in names])
    found = []
    for i, cluster in enumerate(clusters):
        own, rest = summary.averages(i)
        gain = own[0] - rest[0]
        enriched = eligible[((summary.test(i)[0] > _MIN_SCORE) & (gain > _MIN_GAIN))[eligible]]
        proteins = names[top(gain, enriched, _N_PROTEINS)].to_list() if cluster.markers else []
        coding = dict.fromkeys(filter(None, (_gene(name, cluster.species) for name in proteins)))
        found.append(replace(cluster, proteins=proteins, protein_genes=list(coding)))
    return found


def _gene(antibody: str, species: str) -> Gene | None:
    """Return the gene behind a name such as `CD56_TotalSeqB` or `PD-1 (CD279)`."""
    parts = re.findall(r"CD\d+[A-Z]*|HLA-DR", antibody.upper().replace(".", "-")) + re.split(
        r"[\s_():|]+", antibody
    )
    symbols = [
        _ANTIGENS.get(part.upper(), part) for part in parts if part.upper() not in {"ADT", "AB", "PROT"}
    ]
    return next((gene for gene in genes.resolve(symbols, species) if gene.known), None)
