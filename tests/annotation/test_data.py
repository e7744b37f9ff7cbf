"""Annotation of data sets in the states that people have them in."""

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import B_CELL, NK_CELL, T_CELL, annotated, assert_same_table, assert_types, saved_and_loaded
from scipy import sparse

import scllm

KEY = "llm_celltype"


def normalised(adata):
    adata = adata.copy()
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    return adata


@pytest.fixture
def clean(pbmc):
    return annotated(pbmc.copy())["label"].to_list()


def test_pbmc_gets_the_right_types_and_nothing_else_changes(pbmc):
    before = pbmc.copy()
    table = annotated(pbmc)
    assert_types(table)
    assert table.loc[["2", "4"], "label"].to_list() == ["classical monocyte", "non-classical monocyte"]
    assert "CD79A" in table.loc["0", "rationale"]
    assert table["n_cells"].to_dict() == pbmc.obs["leiden"].value_counts().to_dict()
    assert pbmc.obs[KEY].to_list() == table.loc[pbmc.obs["leiden"], "label"].to_list()
    assert pbmc.obs[KEY].dtype == "category"
    assert set(pbmc.obs) - set(before.obs) == {KEY, f"{KEY}_ontology_id", f"{KEY}_confidence"}
    pd.testing.assert_frame_equal(pbmc.obs[before.obs.columns], before.obs)
    assert (pbmc.X != before.X).nnz == 0
    assert set(pbmc.uns) - set(before.uns) == {KEY}
    params = pbmc.uns[KEY]["params"]
    assert (params["llm"], params["matrix"], params["matrix_values"]) == (None, "X", "counts")
    assert "no language model" in scllm.get.methods(pbmc)


@pytest.mark.parametrize(
    ("file", "tissue", "species", "expected"),
    [
        (
            "mouse_pancreas_e15",
            "pancreas",
            "mouse",
            {"Alpha": "alpha", "Beta": "beta", "Delta": "delta", "Epsilon": "epsilon", "Ductal": "ductal"},
        ),
        (
            "mouse_lung_immune",
            "lung",
            "mouse",
            {
                "B cells": "B cell",
                "NK cells": "natural killer",
                "Neutrophils": "neutrophil",
                "T cells": "T cell",
            },
        ),
        (
            "pbmc_ifnb",
            "PBMC",
            "human",
            {"CD14 Mono": "monocyte", "B Activated": "B cell", "pDC": "plasmacytoid", "CD8 T": "CD8+ T"},
        ),
    ],
)
def test_mouse_and_stimulated_data(shared, file, tissue, species, expected):
    adata = anndata.read_h5ad(shared / f"cells/{file}.h5ad")
    labels = annotated(adata, "cell_type", tissue=tissue)["label"]
    assert {name: labels[name] for name, word in expected.items() if word not in labels[name]} == {}
    assert adata.uns[KEY]["params"]["species"] == species


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_awkward_clusters_keep_their_identity_and_save(pbmc, tmp_path, suffix):
    names = ["7_0", "CD4+/CD25 T Reg", "NA", "10", "2", "nan", "é", " x", "0"]
    clusters = pbmc.obs["leiden"].cat.rename_categories(names).cat.add_categories(["unused", "single"])
    clusters.iloc[:20], clusters.iloc[20] = np.nan, "single"
    pbmc.obs["leiden"] = clusters
    table = annotated(pbmc)
    assert table.index.to_list() == [*names, "single"]
    assert_types(table.iloc[:-1])
    assert table.loc["single", "status"] == "unknown"
    assert "one cell" in table.loc["single", "rationale"]
    assert pbmc.obs[KEY].isna().to_list() == [True] * 20 + [False] * (pbmc.n_obs - 20)
    loaded = saved_and_loaded(pbmc, tmp_path, suffix)
    assert_same_table(scllm.get.annotations(loaded), table)
    assert scllm.get.methods(loaded) == scllm.get.methods(pbmc)
    sc.pl.umap(loaded, color=[KEY, f"{KEY}_confidence"], show=False)


@pytest.mark.parametrize("dtype", [int, float, str])
def test_numbers_as_clusters(pbmc, dtype):
    pbmc.obs["leiden"] = (pbmc.obs["leiden"].astype(int) * 2).astype(dtype)
    table = annotated(pbmc)
    assert table.index.to_list() == [str(2 * i) for i in range(9)]
    assert_types(table)


@pytest.mark.parametrize(
    ("groupby", "cause"),
    [
        ("absent", "not a column"),
        ("same", "only one cluster"),
        ("score", "continuous"),
        ("n_genes", "continuous"),
    ],
)
def test_unusable_groupby(pbmc, groupby, cause):
    pbmc.obs = pbmc.obs.assign(same="a", score=pbmc.obsm["X_umap"][:, 0], n_genes=np.diff(pbmc.X.indptr))
    with pytest.raises(
        ValueError, match=f"{cause}.*Usable columns: 'cell_type', 'seurat_clusters', 'leiden'\\."
    ):
        scllm.tl.annotate(pbmc, groupby)


def scaled_with(raw=None, layer=None):
    def prepare(counts):
        adata = normalised(counts)
        if raw:
            adata.raw = raw(counts)
        if layer:
            adata.layers["ambiguous"], adata.layers[layer] = counts.X[::-1], counts.X
        adata.X = adata.X.toarray()
        sc.pp.scale(adata, max_value=10)
        return adata[:, ::7].copy() if raw else adata

    return prepare


def cut_to_variable_genes(counts):
    adata = normalised(counts)
    adata.raw = adata
    return adata[:, ::7].copy()


def not_logged(counts):
    sc.pp.normalize_total(counts, target_sum=1e6)
    return counts


@pytest.mark.parametrize(
    ("prepare", "matrix", "values"),
    [
        (normalised, "X", "log-normalised"),
        (not_logged, "X", "not log-transformed"),
        (scaled_with(raw=normalised), "raw", "log-normalised"),
        (scaled_with(raw=lambda counts: counts), "raw", "counts"),
        (scaled_with(layer="counts"), "layers/counts", "counts"),
        (cut_to_variable_genes, "raw", "log-normalised"),
    ],
)
def test_the_right_matrix_is_chosen(pbmc, clean, prepare, matrix, values):
    adata = prepare(pbmc)
    assert annotated(adata)["label"].to_list() == clean
    assert (adata.uns[KEY]["params"]["matrix"], adata.uns[KEY]["params"]["matrix_values"]) == (matrix, values)


def test_only_scaled_values(pbmc):
    assert_types(annotated(scaled_with()(pbmc)))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_matrix])
def test_values_that_are_not_finite(pbmc, value, layout):
    pbmc.X = layout(pbmc.X)
    pbmc.X.data[12345] = value
    with pytest.raises(ValueError, match="NaN or infinite"):
        scllm.tl.annotate(pbmc)
    assert KEY not in pbmc.obs
    assert KEY not in pbmc.uns


def test_stored_markers_are_not_reused(pbmc):
    adata = normalised(pbmc[:, pbmc.X.getnnz(0) > 50])
    right = adata.obs["leiden"].copy()
    adata.obs["leiden"] = right.to_numpy()[::-1]
    sc.tl.rank_genes_groups(adata, "leiden", n_genes=20)
    adata.obs["leiden"] = right
    assert_types(annotated(adata))


def ensembl(var):
    ids = var["gene_ids"].astype(object).fillna("")
    return ids.where(ids != "", var.index.to_series())


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
@pytest.mark.parametrize(
    "rename",
    [
        ensembl,
        lambda var: ensembl(var) + ".12",
        lambda var: "hg19_" + var.index,
        lambda var: var.index.str.replace("-", "."),
        lambda var: var.index.str.lower(),
        lambda var: var.index + "_" + ensembl(var),
        lambda var: var.index.where(np.arange(len(var)) > 3, "CD79A"),
    ],
    ids=["ensembl", "versioned", "prefixed", "r", "lower", "both", "duplicates"],
)
def test_gene_names(pbmc, clean, rename):
    pbmc.var = pd.DataFrame(index=pd.Index(list(rename(pbmc.var))))
    table = annotated(pbmc)
    assert table["label"].to_list() == clean
    assert "HLA-DRA" in table.loc["0", "markers"]


@pytest.mark.parametrize("options", [{}, {"gene_symbols": "feature_name"}])
def test_names_in_a_column(pbmc, clean, options):
    pbmc.var = pd.DataFrame({"feature_name": pbmc.var_names}, index=[str(i) for i in range(pbmc.n_vars)])
    assert annotated(pbmc, **options)["label"].to_list() == clean


def test_old_symbols():
    table = scllm.tl.annotate_markers({"old": ["IGJ", "MZB1", "FAM46C"], "new": ["JCHAIN", "MZB1", "TENT5C"]})
    assert table.iloc[0].to_dict() == table.iloc[1].to_dict()


@pytest.mark.parametrize("marked_by", ["type", "name"])
def test_antibodies_are_not_genes(pbmc, marked_by):
    expected = annotated(pbmc.copy())
    names = ["CD19", "MS4A1"] if marked_by == "type" else ["CD19_TotalSeqB", "ADT_CD20"]
    counts = 5000.0 * np.tile((pbmc.obs["leiden"] == "6").to_numpy()[:, None], 2)
    var = pd.DataFrame(index=[*pbmc.var_names, *(f"{name}-1" for name in names)])
    if marked_by == "type":
        var["feature_types"] = ["Gene Expression"] * pbmc.n_vars + ["Antibody Capture"] * 2
    assert_same_table(
        annotated(anndata.AnnData(sparse.hstack([pbmc.X, counts]).tocsr(), pbmc.obs, var)), expected
    )


def test_genes_that_match_nothing(pbmc, tmp_path):
    pbmc.var = pd.DataFrame(index=[f"ENSDARG{i:011}" for i in range(pbmc.n_vars)])
    with pytest.warns(scllm.ScllmWarning, match="0 of 13,714 gene names were recognised"):
        table = annotated(pbmc, llm=lambda messages: "Label: T cell")
    assert set(table["status"]) == {"unknown"}
    assert_same_table(scllm.get.annotations(saved_and_loaded(pbmc, tmp_path, "h5ad")), table)


def test_another_species_gets_no_confident_guess(pbmc):
    pbmc.var_names = [name.lower() + "xb" * (i % 3 > 0) for i, name in enumerate(pbmc.var_names)]
    with pytest.warns(scllm.ScllmWarning, match="gene names were recognised"):
        table = annotated(pbmc)
    assert table["confidence"].max() < 0.5
    assert table["flags"].str.contains("unrecognised_genes").all()


def test_view(pbmc):
    view = pbmc[pbmc.obs["leiden"].isin(["0", "5", "6"])]
    assert_types(annotated(view), [B_CELL, T_CELL, NK_CELL])
    assert KEY not in pbmc.obs
    assert KEY not in pbmc.uns


@pytest.mark.parametrize("copy", [False, True])
def test_backed_file(shared, copy):
    adata = anndata.read_h5ad(shared / "cells/pbmc3k.h5ad", backed="r")
    result = scllm.tl.annotate(adata, "cell_type", copy=copy)
    assert_types(scllm.get.annotations(result if copy else adata))
    assert (KEY in adata.obs) != copy


def test_second_run_leaves_nothing_stale(pbmc):
    annotated(pbmc)
    sc.pl.umap(pbmc, color=KEY, show=False)
    annotated(pbmc, llm=lambda messages: "Zorg cell", strategy="zero_shot")
    assert f"{KEY}_colors" not in pbmc.uns
    assert pbmc.obs[KEY].cat.categories.to_list() == ["Zorg cell"]
    assert pbmc.obs[[f"{KEY}_ontology_id", f"{KEY}_confidence"]].isna().all(axis=None)


@pytest.mark.parametrize("key", ["leiden", "a/b", "taken"])
def test_keys_that_would_do_harm(pbmc, key):
    pbmc.uns["taken"] = {"params": {}}
    with pytest.raises(ValueError, match="key_added"):
        scllm.tl.annotate(pbmc, key_added=key)


def test_results_of_a_newer_release_are_not_overwritten(pbmc):
    annotated(pbmc)
    pbmc.uns[KEY]["params"]["format_version"] = 99
    with pytest.raises(ValueError, match="Upgrade scllm"):
        scllm.tl.annotate(pbmc)


@pytest.fixture
def mdata(pbmc):
    """Clusters live in another modality, which has other cells in another order."""
    other = anndata.AnnData(np.ones((pbmc.n_obs, 2)), pbmc.obs[["leiden"]], pd.DataFrame(index=["p1", "p2"]))
    del pbmc.obs["leiden"]
    return mudata.MuData({"atac": other[:9:-1].copy(), "rna": pbmc[:-5].copy()})


@pytest.mark.parametrize("suffix", ["h5mu", "zarr"])
def test_mudata(mdata, tmp_path, suffix):
    table = annotated(mdata, "atac:leiden")
    assert_types(table)
    loaded = saved_and_loaded(mdata, tmp_path, suffix)
    assert_same_table(scllm.get.annotations(loaded, f"rna:{KEY}"), table)
    cells = loaded["rna"].obs_names
    assert loaded["rna"].obs[KEY].isna().sum() == 10
    assert loaded.obs[f"rna:{KEY}"].isna().sum() == 15
    assert loaded.obs.loc[cells[10:], f"rna:{KEY}"].to_list() == loaded["rna"].obs[KEY].iloc[10:].to_list()


def test_mudata_view_and_copy(mdata):
    view = mdata[100:2000]
    assert_types(annotated(view, "atac:leiden"))
    assert f"rna:{KEY}" in view.obs
    assert f"rna:{KEY}" in scllm.tl.annotate(mdata, "atac:leiden", copy=True).obs
    with pytest.raises(KeyError, match=r"Run `scllm\.tl\.annotate` first"):
        scllm.get.annotations(mdata)


def test_peaks_are_refused(shared):
    with pytest.raises(ValueError, match="translate_atac"):
        scllm.tl.annotate(anndata.read_h5ad(shared / "cells/bone_marrow_atac.h5ad"), "cell_type")
