import warnings

import anndata as ad
import mudata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import scllm

TYPES = ["a", "b/c", "NA", "d"]


def _join(**modalities):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return mudata.MuData({name: adata.copy() for name, adata in modalities.items()})


def _simulate(n_cells=600, seed=0):
    """Type k raises genes 10k to 10k + 9 and their five peaks each. Genes from 40 on mark nothing."""
    rng = np.random.default_rng(seed)
    kind, gene = rng.integers(4, size=n_cells), np.arange(300) // 5
    obs = pd.DataFrame({"cell_type": pd.Categorical.from_codes(kind, TYPES)})
    obs.index = [f"cell{seed}-{i}" for i in range(n_cells)]
    counts = rng.poisson(np.where(np.arange(60) // 10 == kind[:, None], 6, 0.7))
    fragments = rng.poisson(np.where(gene // 10 == kind[:, None], 0.7, 0.1))
    rna = ad.AnnData(sparse.csr_matrix(counts, dtype=np.float32), obs=obs.copy())
    rna.var_names = [f"Gene{i}" for i in range(60)]
    atac = ad.AnnData(sparse.csr_matrix(fragments, dtype=np.float32), obs=obs.copy())
    atac.var_names = [f"chr{g % 3 + 1}:{i * 10_000 + 100}-{i * 10_000 + 600}" for i, g in enumerate(gene)]
    atac.var["gene"] = pd.Categorical(rna.var_names[gene])
    atac.obsm["X_umap"] = rng.normal(size=(n_cells, 2)) + 5 * kind[:, None]
    return _join(rna=rna, atac=atac)


@pytest.fixture(scope="session")
def join():
    return _join


@pytest.fixture(scope="session")
def simulate():
    return _simulate


@pytest.fixture
def mdata():
    return _simulate()


@pytest.fixture(scope="session")
def quick():
    """Make a small model that trains in about a second."""
    pytest.importorskip("lightning")
    small = {"n_latent": 6, "n_hidden": 32, "max_epochs": 3, "progress": False, "accelerator": "cpu"}
    return lambda **options: scllm.scact.ScACT(**small | options)


@pytest.fixture(scope="session")
def model(quick):
    return quick(max_epochs=6).fit(_simulate())


@pytest.fixture(scope="session")
def accuracy():
    """The share of simulated cells whose translation has their own type's genes highest."""

    def share(translated):
        called = np.asarray(translated.X[:])[:, :40].reshape(-1, 4, 10).mean(axis=2).argmax(axis=1)
        return np.mean(np.array(TYPES)[called] == translated.obs["cell_type"].to_numpy())

    return share
