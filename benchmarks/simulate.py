"""Simulated cells with real gene names, in which each cluster has the markers of one cell type."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
from scipy import sparse

from scllm.knowledge.atlas import bundled_atlas

BLOCK = 20_000


def _blocks(
    groups: np.ndarray, names: list[str], per_cell: int, *, logged: bool
) -> Iterator[sparse.csr_matrix]:
    rng, step = np.random.default_rng(0), len(names) // per_cell
    column = {name: i for i, name in enumerate(names[: step * per_cell])}
    types = [kind for kind in bundled_atlas().types if kind.usage == 5]
    markers = np.array([np.resize([column[g] for g in kind.markers if g in column], 20) for kind in types])
    for start in range(0, len(groups), BLOCK):
        own = markers[groups[start : start + BLOCK] % len(types)]
        # One gene from each stretch of `step` keeps every row sorted and free of repeats.
        indices = rng.integers(step, size=(len(own), per_cell), dtype=np.int32)
        indices += np.arange(per_cell, dtype=np.int32) * step
        values = rng.geometric(0.6, indices.shape).astype(np.float32)
        rows, which = np.nonzero(rng.random(own.shape) < 0.7)
        indices[rows, own[rows, which] // step] = own[rows, which]
        values[rows, own[rows, which] // step] += 4
        if logged:
            values = np.log1p(values * (1e4 / values.sum(1, keepdims=True)))
        indptr = np.arange(len(own) + 1) * per_cell
        yield sparse.csr_matrix((values.ravel(), indices.ravel(), indptr), (len(own), len(names)))


def write_cells(
    path: Path,
    n_cells: int,
    *,
    n_genes: int = 20_000,
    n_clusters: int = 30,
    per_cell: int = 1000,
    logged: bool = True,
) -> Path:
    """Write an h5ad file block by block, with the clusters in `leiden`."""
    rng = np.random.default_rng(0)
    known = sorted(bundled_atlas().rows, key=lambda gene: gene not in _markers())[:n_genes]
    names = rng.permutation(known + [f"LOC{i}" for i in range(n_genes - len(known))]).tolist()
    # Cluster sizes fall as in real data.
    shares = 1 / np.arange(3, n_clusters + 3)
    groups = rng.choice(n_clusters, n_cells, p=shares / shares.sum())
    obs = pd.DataFrame({"leiden": pd.Categorical(groups.astype(str))}, index=np.arange(n_cells).astype(str))
    anndata.AnnData(obs=obs, var=pd.DataFrame(index=names)).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        for i, block in enumerate(_blocks(groups, names, per_cell, logged=logged)):
            if i:
                anndata.io.sparse_dataset(file["X"]).append(block)
            else:
                anndata.io.write_elem(file, "X", block)
    return path


@cache
def _markers() -> set[str]:
    return {gene for kind in bundled_atlas().types for gene in kind.markers}


def marker_lists(n_lists: int) -> dict[str, list[str]]:
    """Return lists of six markers of one type and four other genes."""
    rng, atlas = np.random.default_rng(0), bundled_atlas()
    genes = np.array(list(atlas.rows))
    types = (atlas.types[i] for i in rng.integers(len(atlas.types), size=n_lists))
    return {
        str(i): [*rng.choice(t.markers[:18], 6).tolist(), *rng.choice(genes, 4).tolist()]
        for i, t in enumerate(types)
    }
