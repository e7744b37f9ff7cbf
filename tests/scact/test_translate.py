"""`tl.translate_atac`, its plot and its command. Gene activity stands in where no model is needed."""

import anndata as ad
import matplotlib.pyplot as plt
import mudata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc

import scllm
from scllm.cli import main


def test_the_new_modality_plots_and_saves_and_nothing_else_changes(mdata, model, tmp_path):
    mdata.obs["mine"] = np.arange(600)
    mdata.obsm["X_wnn"] = np.arange(1200.0).reshape(600, 2)
    before = mdata.copy()
    assert scllm.tl.translate_atac(mdata, model) is None
    translated = mdata["rna_translated"]
    pd.testing.assert_frame_equal(translated.obs, before["atac"].obs)
    pd.testing.assert_frame_equal(mdata.obs, before.obs)
    assert set(translated.obsm) == {"X_umap", "X_wnn", "X_scact"}
    assert translated.X.min() >= 0
    for name in ("rna", "atac"):
        assert (mdata[name].X != before[name].X).nnz == 0
        assert not mdata[name].uns
    plt.close(sc.pl.umap(translated, color="Gene0", show=False).figure)
    assert mdata[:10].copy()["rna_translated"].shape == (10, 60)
    mdata.write(tmp_path / "out.h5mu")
    record = mudata.read_h5mu(tmp_path / "out.h5mu")["rna_translated"].uns["scact"]
    assert record["training"]["held_out"]["r"] == model.record["held_out"]["r"]
    translated.write_zarr(tmp_path / "out.zarr")
    np.testing.assert_array_equal(
        ad.read_zarr(tmp_path / "out.zarr").uns["scact"]["training"]["held_out_error"],
        model.record["held_out_error"],
    )


def test_copies_and_views(mdata):
    assert "rna_translated" in scllm.tl.translate_atac(mdata, "gene_activity", copy=True).mod
    view = mdata[:100]
    scllm.tl.translate_atac(view, "gene_activity")
    assert view["rna_translated"].n_obs == 100
    assert list(mdata.mod) == ["rna", "atac"]


def test_a_backed_file(mdata, model, tmp_path):
    mdata.write(tmp_path / "in.h5mu")
    backed = mudata.read_h5mu(tmp_path / "in.h5mu", backed="r")
    scllm.tl.translate_atac(backed, model)
    np.testing.assert_array_equal(backed["rna_translated"].X, model.translate(mdata).X)


def test_only_a_translation_is_replaced(mdata):
    for key in ("rna", "atac"):
        with pytest.raises(ValueError, match="measured data"):
            scllm.tl.translate_atac(mdata, "gene_activity", key_added=key)
    scllm.tl.translate_atac(mdata, "gene_activity")
    mdata.obs["rna_translated:llm_celltype"] = "stale"
    scllm.tl.translate_atac(mdata, "gene_activity", genes=["gene7", "Gene3"])
    assert mdata["rna_translated"].var_names.to_list() == ["Gene7", "Gene3"]
    assert mdata.n_vars == 60 + 300 + 2
    assert "rna_translated:llm_celltype" not in mdata.obs


def test_atac_alone_needs_a_model(mdata, join):
    with pytest.raises(ValueError, match=r"no pretrained weights.*model=.*gene_activity"):
        scllm.tl.translate_atac(join(atac=mdata["atac"]))


def test_atac_alone_with_a_saved_model(simulate, join, model, accuracy, tmp_path):
    model.save(tmp_path / "model.scact")
    alone = join(atac=simulate(seed=7)["atac"])
    with pytest.raises(ValueError, match="no use for 'labels'"):
        scllm.tl.translate_atac(alone, model, labels="cell_type")
    scllm.tl.translate_atac(alone, tmp_path / "model.scact")
    assert accuracy(alone["rna_translated"]) > 0.95


def test_chosen_genes_keep_their_values(mdata, model):
    scllm.tl.translate_atac(mdata, model, genes=["Gene12", "Gene3"])
    np.testing.assert_allclose(mdata["rna_translated"].X, model.translate(mdata).X[:, [12, 3]], atol=1e-5)


def test_a_translation_on_disk_gives_the_same_markers(mdata, model, tmp_path):
    scllm.tl.translate_atac(mdata, model, out=tmp_path / "rna.h5ad")
    assert mdata["rna_translated"].isbacked
    found, expected = (
        scllm.tl.rank_markers(adata, "cell_type", filter_genes=False)
        for adata in (mdata["rna_translated"], model.translate(mdata))
    )
    pd.testing.assert_frame_equal(found, expected)


def test_mistakes_are_caught_before_training(mdata, quick, tmp_path):
    untrained, taken = quick(), tmp_path / "taken.h5ad"
    taken.write_text("mine")
    with pytest.raises(FileExistsError):
        scllm.tl.translate_atac(mdata, untrained, out=taken)
    with pytest.raises(ValueError, match="'Nope'"):
        scllm.tl.translate_atac(mdata, untrained, genes=["Gene1", "Nope"])
    assert not untrained.is_trained
    assert taken.read_text() == "mine"


def test_genes_that_mark_nothing_do_not_become_markers(mdata, model):
    translated = model.translate(mdata)

    def scores(adata):
        table = scllm.tl.rank_markers(adata, "cell_type", n_genes=60, filter_genes=False)
        faint = table["names"].str[4:].astype(int) >= 40
        return table["scores"][faint].abs().max(), table["scores"][~faint].max()

    faint, strong = scores(translated)
    assert faint < 4 < 10 < strong
    del translated.var["residual_variance"]
    assert scores(translated)[0] > 10


def test_the_plot_puts_each_cell_in_the_same_place(mdata, join):
    partly = join(rna=mdata["rna"][::-2], atac=mdata["atac"])
    with pytest.raises(ValueError, match="translate_atac"):
        scllm.pl.translation(partly, "Gene0")
    scllm.tl.translate_atac(partly, "gene_activity")
    axes = scllm.pl.translation(partly, ["Gene0", "Gene35"], show=False)
    assert [ax.get_title() for ax in axes[1]] == ["Gene35, measured", "Gene35, translated"]
    for ax, n_cells in zip(axes[1], (300, 600), strict=True):
        places = np.asarray(ax.collections[0].get_offsets())
        assert len(places) == n_cells
        # The highest values are drawn last, and belong to the last type, around (15, 15).
        assert np.median(places[-40:]) > 13
    plt.close(axes[0, 0].figure)
    with pytest.raises(ValueError, match="no 'tsne' embedding"):
        scllm.pl.translation(partly, "Gene0", basis="tsne")


def command(*arguments):
    try:
        return main(["translate", *map(str, arguments)]) or 0
    except SystemExit as stop:
        return stop.code


def test_the_command_trains_saves_and_applies(mdata, quick, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    mdata.write("in.h5mu")
    mdata["atac"].write("atac.h5ad")
    assert command("in.h5mu", "--out", "out.h5mu", "--save-model", "m.scact", "--max-epochs", 2) == 0
    assert "held-out" in capsys.readouterr().out
    assert command("atac.h5ad", "--out", "rna.h5ad", "--model", "m.scact", "--genes", "Gene1,Gene2") == 0
    expected = mudata.read_h5mu("out.h5mu")["rna_translated"].X[:, 1:3]
    np.testing.assert_allclose(ad.read_h5ad("rna.h5ad").X, expected, atol=1e-5)


def test_the_command_keeps_existing_files(mdata, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mdata["atac"].write("atac.h5ad")
    assert command("atac.h5ad", "--out", "atac.h5ad", "--model", "gene_activity") != 0
    assert command("atac.h5ad", "--out", "rna.h5ad") != 0
    assert [path.name for path in tmp_path.iterdir()] == ["atac.h5ad"]
    assert command("atac.h5ad", "--out", "rna.h5ad", "--model", "gene_activity") == 0
    assert ad.read_h5ad("rna.h5ad").shape == (600, 60)
