"""Welch's test: the same as scanpy's, from every kind of matrix."""

import tracemalloc

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats

import scllm
from scllm.markers import sums
from scllm.tl import rank_markers


def assert_same(left, right):
    pd.testing.assert_frame_equal(left, right, rtol=1e-6, check_dtype=False)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_equals_scanpy(pbmc):
    pbmc.obs.iloc[:50, pbmc.obs.columns.get_loc("leiden")] = np.nan
    from_counts = rank_markers(pbmc, "leiden", n_genes=50, filter_genes=False)
    sc.pp.normalize_total(pbmc, target_sum=1e4)
    sc.pp.log1p(pbmc)
    pbmc.X = pbmc.X.astype(np.float64)
    sc.tl.rank_genes_groups(pbmc, "leiden", method="t-test", n_genes=50)
    expected = sc.get.rank_genes_groups_df(pbmc, None)
    for ours in (from_counts, rank_markers(pbmc, "leiden", n_genes=50, filter_genes=False)):
        assert ours["names"].to_list() == expected["names"].to_list()
        np.testing.assert_allclose(
            ours[["scores", "logfoldchanges"]], expected[["scores", "logfoldchanges"]], 1e-4
        )
        np.testing.assert_allclose(
            ours[["pvals", "pvals_adj"]], expected[["pvals", "pvals_adj"]], 1e-2, 1e-300
        )


def test_uninformative_genes_are_dropped_by_default(pbmc):
    pattern = r"RP[LS]\d+[AX]?$|MT-|RP11-|MALAT1"
    assert rank_markers(pbmc, "leiden", n_genes=100, filter_genes=False)["names"].str.match(pattern).any()
    filtered = rank_markers(pbmc, "leiden", n_genes=100)
    assert not filtered["names"].str.match(pattern).any()
    assert set(filtered["group"].value_counts()) == {100}


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.integers(2, 4), st.integers(1, 12), st.integers(1, 12))
def test_equals_scipy(seed, n_groups, n_features, n_genes):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(n_groups), rng.integers(2, 20, n_groups))
    values = rng.normal(size=(len(groups), n_features)) + rng.normal(size=(n_groups, n_features))[groups]
    values[0, 0] = -1
    adata = anndata.AnnData(values, pd.DataFrame({"g": groups}, index=np.arange(len(groups)).astype(str)))
    for group, ours in rank_markers(adata, "g", n_genes=n_genes, filter_genes=False).groupby(
        "group", observed=True
    ):
        test = stats.ttest_ind(values[groups == int(group)], values[groups != int(group)], equal_var=False)
        expected = np.column_stack([test.statistic, test.pvalue, stats.false_discovery_control(test.pvalue)])
        np.testing.assert_allclose(
            ours[["scores", "pvals", "pvals_adj"]], expected[np.argsort(-test.statistic)][:n_genes], 1e-6
        )


@pytest.fixture
def small(pbmc, monkeypatch):
    monkeypatch.setattr(sums, "_CHUNK", 20_000)
    return pbmc[::3, ::10].copy()


LAYOUTS = {
    "csr": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "dense": lambda matrix: matrix.toarray(),
    "fortran": lambda matrix: matrix.toarray(order="F"),
    "integers": lambda matrix: matrix.astype(np.uint16),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("place", ["memory", "h5ad", "zarr", "dask"])
@pytest.mark.parametrize("logged", [False, True])
def test_every_kind_of_matrix_gives_the_same_markers(small, tmp_path, layout, place, logged):
    if logged and layout != "integers":
        sc.pp.log1p(small)
    expected = rank_markers(small, "leiden")
    small.X = LAYOUTS[layout](small.X)
    if place == "h5ad":
        small.write_h5ad(tmp_path / "a.h5ad")
        small = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")
    elif place == "zarr":
        import zarr

        small.write_zarr(tmp_path / "a.zarr")
        stored = zarr.open(tmp_path / "a.zarr", mode="r")["X"]
        small.X = stored if isinstance(stored, zarr.Array) else anndata.io.sparse_dataset(stored)
    elif place == "dask":
        small.X = pytest.importorskip("dask.array").from_array(small.X, (100, 500), asarray=False)
    assert_same(rank_markers(small, "leiden"), expected)


def test_on_a_cluster_only_sums_come_back(small, tmp_path, monkeypatch):
    distributed = pytest.importorskip("dask.distributed")
    expected = rank_markers(small, "leiden")
    small.write_zarr(tmp_path / "a.zarr")
    import zarr

    small.X = anndata.experimental.read_elem_lazy(
        zarr.open(tmp_path / "a.zarr", mode="r")["X"], (200, small.n_vars)
    )
    # Fails if a chunk is summed in this process; the workers import their own copy.
    monkeypatch.setattr(sums, "_accumulate", None)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
        assert_same(rank_markers(small, "leiden"), expected)


@pytest.mark.parametrize("layout", ["csr", "csc", "dense", "fortran"])
def test_the_matrix_is_not_copied(layout):
    counts = sparse.csr_matrix(np.random.default_rng(0).integers(0, 3, (40_000, 500)).astype(np.float32))
    obs = pd.DataFrame({"g": pd.Categorical(np.arange(40_000) % 3)}, index=np.arange(40_000).astype(str))
    adata = anndata.AnnData(LAYOUTS[layout](counts), obs)
    rank_markers(adata, "g", filter_genes=False)
    tracemalloc.start()
    try:
        rank_markers(adata, "g", filter_genes=False)
        assert tracemalloc.get_traced_memory()[1] < 0.1 * 4 * 40_000 * 500
    finally:
        tracemalloc.stop()


def test_a_thousand_clusters(pbmc):
    pbmc.obs["many"] = pd.Categorical(pbmc.obs["leiden"].argsort().argsort() * 1000 // pbmc.n_obs)
    scllm.tl.annotate(pbmc, "many", tissue="PBMC")
    assert len(scllm.get.annotations(pbmc)) == 1000
    assert pbmc.obs.loc[pbmc.obs["leiden"] == "0", "llm_celltype"].str.contains("B cell").mean() > 0.8


def test_a_single_cell_is_left_out(small):
    small.obs["g"] = ["one"] + ["a", "b"] * 400 + ["a"] * (small.n_obs - 801)
    with pytest.warns(scllm.ScllmWarning, match="'one'"):
        assert set(rank_markers(small, "g")["group"]) == {"a", "b"}
