import anndata
import matplotlib.pyplot as plt
import mudata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import assert_same_table
from matplotlib.collections import QuadMesh
from matplotlib.colors import to_hex
from matplotlib.transforms import Bbox

import scllm

KEY = "llm_celltype"
B_CLUSTER, NK_CLUSTER = "0", "6"
PLOTS = {
    "dotplot": scllm.pl.dotplot,
    "candidates": scllm.pl.candidates,
    "compare": lambda data, **options: scllm.pl.compare(data, "cell_type", **options),
}
every_plot = pytest.mark.parametrize("plot", PLOTS.values(), ids=PLOTS)


def words(texts):
    return [text.get_text() for text in texts]


def dots(ax):
    """Return a dot plot's colour values and areas, as clusters × genes."""
    clusters = [name.rpartition(" · ")[2] for name in words(ax.get_yticklabels())]
    (drawn,) = (drawn for drawn in ax.collections if drawn.get_array() is not None)
    tables = (
        pd.DataFrame(np.reshape(values, (len(clusters), -1)), clusters, words(ax.get_xticklabels()))
        for values in np.broadcast_arrays(drawn.get_array(), drawn.get_sizes())
    )
    return [table.loc[:, ~table.columns.duplicated()] for table in tables]


def genes_under(ax, heading):
    (centre,) = (text.get_position()[0] for text in ax.texts if text.get_text() == heading)
    (box,) = (box for box in ax.patches if box.get_center()[0] == centre)
    return [
        gene for x, gene in enumerate(words(ax.get_xticklabels())) if abs(x - centre) < box.get_width() / 2
    ]


def swatches(ax):
    (colours,) = (drawn.get_facecolors() for drawn in ax.collections if drawn.get_array() is None)
    labels = [name.partition(" · ")[0] for name in words(ax.get_yticklabels())]
    return dict(zip(labels, map(to_hex, colours), strict=True))


def row_texts(ax, cluster):
    y = [name.rpartition(" · ")[2] for name in words(ax.get_yticklabels())].index(cluster)
    return [text for text in ax.texts if text.get_position()[1] == y]


def log_normalised(adata):
    adata = adata.copy()
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    return adata


def split(adata, n):
    """Cut each type into clusters, `n` in all."""
    codes = np.empty(adata.n_obs, int)
    codes[np.argsort(adata.obs["leiden"].cat.codes, kind="stable")] = (
        np.arange(adata.n_obs) * n // adata.n_obs
    )
    adata.obs["leiden"] = pd.Categorical.from_codes(codes, list(map(str, range(n))))


def test_dots_are_the_means_and_fractions(labelled):
    means, areas = dots(scllm.pl.dotplot(labelled, standard_scale=False))
    expression = log_normalised(labelled)[:, means.columns.intersection(labelled.var_names)].to_df()
    assert expression.shape[1] > 30
    clusters, genes = labelled.obs["leiden"].astype(str), expression.columns
    np.testing.assert_allclose(means[genes], expression.groupby(clusters).mean().loc[means.index], atol=1e-4)
    fractions = (expression > 0).groupby(clusters).mean().loc[means.index]
    np.testing.assert_allclose(areas[genes] / areas.max(axis=None), fractions, atol=1e-6)


def test_genes_stand_under_the_label_that_they_support(labelled):
    ax = scllm.pl.dotplot(labelled, n_genes=4)
    evidence = scllm.get.evidence(labelled).query("supports")
    for cluster, label in scllm.get.annotations(labelled)["label"].items():
        genes = genes_under(ax, label)
        assert len(genes) == 4
        assert set(genes) <= set(evidence.loc[evidence["cluster"] == cluster, "gene"])
    assert dots(ax)[0].loc[B_CLUSTER, "CD79A"] == 1


def test_a_manual_label_shows_its_own_markers_even_when_it_is_wrong(labelled):
    scllm.tl.relabel(labelled, {NK_CLUSTER: "platelet", "8": "NK cell", B_CLUSTER: "batch 2 debris"})
    ax = scllm.pl.dotplot(labelled)
    assert {"PPBP", "PF4"} <= set(genes_under(ax, "platelet"))
    assert dots(ax)[0].loc[NK_CLUSTER, "PPBP"] < 0.1
    assert "CD79A" in genes_under(ax, "batch 2 debris (top markers)")


@pytest.mark.parametrize("form", ["ensembl", "backed", "layer", "scaled afterwards"])
def test_other_forms_of_the_counts_give_the_same_dots(labelled, tmp_path, form):
    expected = dots(scllm.pl.dotplot(labelled))
    if form == "ensembl":
        ids = labelled.var.pop("gene_ids").astype("string").fillna("")
        labelled.var_names = ids.where(ids != "", labelled.var_names).to_list()
    elif form == "backed":
        labelled.obs = labelled.obs.drop(columns=["cell_type", "seurat_clusters"])
        labelled.write_h5ad(tmp_path / "cells.h5ad")
        labelled = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    elif form == "layer":
        labelled.layers["counts"], labelled.X = labelled.X, labelled.X[::-1]
        scllm.tl.annotate(labelled, tissue="PBMC", layer="counts")
    else:
        labelled.raw = labelled.copy()
        labelled = labelled[:, :200].copy()
        labelled.X = sc.pp.scale(labelled.X.toarray().astype(float))
    for found, wanted in zip(dots(scllm.pl.dotplot(labelled)), expected, strict=True):
        genes = wanted.columns.intersection(found.columns)
        assert len(genes) >= wanted.shape[1] - 2 * (form == "ensembl")
        np.testing.assert_allclose(found[genes], wanted[genes], atol=1e-5)


def test_a_matrix_that_is_gone_is_named(pbmc):
    pbmc.layers["counts"] = pbmc.X
    scllm.tl.annotate(pbmc, layer="counts")
    del pbmc.layers["counts"]
    with pytest.raises(ValueError, match="`layers/counts`, which is gone"):
        scllm.pl.dotplot(pbmc)
    assert "CD79A" in dots(scllm.pl.dotplot(pbmc, use_raw=False))[0]


@pytest.mark.parametrize("form", ["scaled", "translated"])
def test_values_without_fractions_are_equal_squares(labelled, form):
    adata = log_normalised(labelled[:, labelled.var_names.isin(scllm.get.evidence(labelled)["gene"])])
    adata.X = adata.X.toarray() + 0.01
    if form == "scaled":
        sc.pp.scale(adata)
    else:
        adata.var["residual_variance"] = 0.1
    scllm.tl.annotate(adata, tissue="PBMC")
    ax = scllm.pl.dotplot(adata)
    colours, areas = dots(ax)
    assert colours["CD79A"].idxmax() == B_CLUSTER
    assert (colours.min(axis=None), colours.max(axis=None)) == (pytest.approx(0, abs=0.05), 1)
    assert len(np.unique(areas)) == 1
    assert ax.get_legend() is None


def test_candidates_show_the_stored_figures(labelled):
    stored = scllm.get.candidates(labelled).query("cluster == @NK_CLUSTER")
    first, second = stored["label"].iloc[:2]
    confidence = scllm.get.annotations(labelled).loc[NK_CLUSTER, "confidence"]
    ax = scllm.pl.candidates(labelled, n_candidates=1)
    probability = stored["probability"].iloc[0]
    assert words(row_texts(ax, NK_CLUSTER)) == [f"{confidence:.2f}", first, f"{probability:.0%}"]
    assert words(row_texts(ax, "8"))[-1] == "few cells"

    scllm.tl.relabel(labelled, {NK_CLUSTER: second})
    texts = row_texts(scllm.pl.candidates(labelled, n_candidates=2), NK_CLUSTER)
    assert words(texts)[:2] == ["manual", first]
    assert words(text for text in texts if text.get_weight() == "bold") == [second]


@pytest.mark.parametrize(("normalize", "axis"), [("label", "index"), ("other", "columns")])
def test_compare_is_the_cross_table(labelled, normalize, axis):
    donors = np.random.default_rng(0).choice(["a", "b", "(missing)"], labelled.n_obs)
    labelled.obs["donor"] = pd.Categorical(donors, ["a", "b", "(missing)"]).remove_categories("(missing)")
    ax = scllm.pl.compare(labelled, "donor", normalize=normalize, groups=["B cell", "platelet"])
    rows, columns = words(ax.get_yticklabels()), words(ax.get_xticklabels())
    assert (rows, sorted(columns)) == (["B cell", "platelet"], ["(missing)", "a", "b"])
    (mesh,) = (drawn for drawn in ax.collections if isinstance(drawn, QuadMesh))
    shares = pd.crosstab(labelled.obs[KEY], donors, normalize=axis).loc[rows, columns]
    np.testing.assert_allclose(mesh.get_array().filled(0), shares)
    assert sum(map(int, words(ax.texts))) == labelled.obs[KEY].isin(rows).sum()


def test_compare_takes_new_clusters_and_coarser_labels(labelled):
    scllm.tl.roll_up(labelled)
    split(labelled, 12)
    assert len(scllm.pl.compare(labelled, "leiden").get_xticklabels()) == 12
    assert "T cell" in words(scllm.pl.compare(labelled, "leiden", f"{KEY}_broad").get_yticklabels())
    with pytest.raises(ValueError, match="no longer match"):
        scllm.pl.dotplot(labelled)


@every_plot
def test_colours_are_scanpys_and_nothing_changes(labelled, plot):
    before, settings = labelled.copy(), dict(plt.rcParams)
    found = swatches(plot(labelled))
    assert dict(plt.rcParams) == settings
    assert list(labelled.uns) == list(before.uns)
    assert (labelled.X != before.X).nnz == 0
    assert_same_table(labelled.obs, before.obs)
    assert_same_table(scllm.get.annotations(labelled), scllm.get.annotations(before))

    sc.pl.umap(labelled, color=KEY, show=False)
    assert found == dict(zip(labelled.obs[KEY].cat.categories, labelled.uns[f"{KEY}_colors"], strict=True))
    labelled.uns[f"{KEY}_colors"] = ["red", *labelled.uns[f"{KEY}_colors"][1:]]
    labelled.obs[KEY] = labelled.obs[KEY].cat.rename_categories(str.upper)
    subset = labelled[labelled.obs["leiden"].isin([B_CLUSTER, "8"])]
    assert swatches(plot(subset)) == {"B CELL": "#ff0000", "PLATELET": found["platelet"]}


@every_plot
def test_ax_and_show(labelled, plot, shown):
    figure, (left, right) = plt.subplots(1, 2, figsize=(20, 4))
    assert plot(labelled, ax=right, groups="B cell") is right
    assert (plt.get_fignums(), list(figure.get_size_inches())) == ([figure.number], [20, 4])
    assert not left.has_data()
    plot(labelled, show=False, groups="B cell")
    assert shown == []
    plot(labelled, groups="B cell")
    assert shown == [True]


@every_plot
def test_mudata(labelled, plot):
    mdata = mudata.MuData({"adt": labelled[::-1, :5].copy(), "rna": labelled})
    expected = words(plot(labelled).get_yticklabels())
    assert words(plot(mdata, mod="rna").get_yticklabels()) == expected
    assert words(plot(mdata, key=f"rna:{KEY}").get_yticklabels()) == expected
    with pytest.raises(ValueError, match="Several modalities"):
        plot(mdata)


@pytest.fixture(scope="module")
def crowded(_labelled):
    """60 clusters with long names, some failed or unknown, and labels that look like formulas."""
    adata = _labelled.copy()
    split(adata, 60)
    adata.obs["cell_type"] = adata.obs["leiden"].cat.rename_categories("sample $\\of$ type {}".format)

    def model(messages):
        prompt = messages[-1]["content"]
        return "" if "PPBP" in prompt or "GNLY" in prompt else "Unknown" if "CD79A" in prompt else "T cell"

    with pytest.warns(scllm.ScllmWarning, match="Requests failed"):
        scllm.tl.annotate(adata, llm=model, strategy="zero_shot")
    long = "CD4-positive, CD25-positive, CCR4-positive, alpha-beta regulatory T cell of kind {}".format
    scllm.tl.relabel(adata, {i: long(i) for i in range(12, 44)} | {11: "$x^$ cell"})
    assert set(scllm.get.annotations(adata)["status"]) == {"ok", "manual", "unknown", "failed"}
    return adata


@every_plot
def test_sixty_clusters_stay_legible(crowded, plot):
    ax = plot(crowded)
    names = words(ax.get_yticklabels())
    assert len(set(names)) == len(names) > 35
    assert all(
        any(name.startswith(part) for name in names) for part in ("$x^$ cell", "(no label)", "Unknown")
    )
    figure = ax.figure
    assert Bbox.union([figure.bbox_inches, figure.get_tightbbox()]).bounds == figure.bbox_inches.bounds
    for labels in (ax.get_xticklabels(), ax.get_yticklabels()):
        boxes = [label.get_window_extent() for label in labels]
        assert not any(map(Bbox.overlaps, boxes, boxes[1:]))

    colours = swatches(ax)
    adata = crowded.copy()
    sc.pl.umap(adata, color=KEY, show=False, legend_loc=None)
    position = adata.obs[KEY].cat.categories.get_loc("T cell")
    assert colours["T cell"] == to_hex(adata.uns[f"{KEY}_colors"][position])


def test_too_many_clusters_need_a_selection(labelled):
    adata = labelled[:, labelled.var_names.isin(scllm.get.evidence(labelled)["gene"])].copy()
    split(adata, 200)
    scllm.tl.annotate(adata, tissue="PBMC")
    for plot in (scllm.pl.dotplot, scllm.pl.candidates):
        with pytest.raises(ValueError, match=r"200 clusters are too many.*`groups`"):
            plot(adata)
        assert len(plot(adata, groups=[3, "199"]).get_yticklabels()) == 2
    with pytest.raises(ValueError, match="200 values of 'leiden' are too many"):
        scllm.pl.compare(adata, "leiden")


@every_plot
def test_bad_input_is_explained_and_leaves_no_figure(labelled, plot):
    with pytest.raises(KeyError, match="There are: 'llm_celltype'"):
        plot(labelled, key="other")
    with pytest.raises(ValueError, match=r"names 'b-cell', which the data lacks.*'B cell'"):
        plot(labelled, groups="b-cell")
    with pytest.raises(ValueError, match="`groups` is empty"):
        plot(labelled, groups=[])
    with pytest.raises(TypeError, match="Expected an AnnData or MuData"):
        plot(labelled.obs)
    assert plt.get_fignums() == []
