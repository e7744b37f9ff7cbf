"""Correcting and refining a first draft."""

import mudata
import numpy as np
import pytest
from helpers import T_CELL, annotated, assert_same_table, assert_types, saved_and_loaded

import scllm

KEY = "llm_celltype"


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_manual_labels_survive_saving_and_a_rerun_under_other_names(pbmc, tmp_path, suffix):
    annotated(pbmc)
    scllm.tl.relabel(pbmc, {1: "MAIT cells", "3": "CL:0002399", "8": "debris"}, reason="Seen in the dot plot")
    pbmc = saved_and_loaded(pbmc, tmp_path, suffix)[::-1].copy()
    pbmc.obs["again"] = pbmc.obs["leiden"].cat.rename_categories(list("abcdefghi"))
    manual = annotated(pbmc, "again").query("status == 'manual'")
    assert manual["label"].to_dict() == {
        "b": "MAIT cells",
        "d": "type 2 conventional dendritic cell",
        "i": "debris",
    }
    assert manual["ontology_id"].fillna("").to_list() == ["CL:0000940", "CL:0002399", ""]
    assert set(manual["rationale"]) == {"Seen in the dot plot"}
    assert set(pbmc.obs.loc[pbmc.obs["again"] == "b", KEY]) == {"MAIT cells"}


def test_a_manual_label_goes_when_its_cells_change(pbmc):
    annotated(pbmc)
    scllm.tl.relabel(pbmc, {"0": "Treg", "1": "MAIT"})
    first, second = (pbmc.obs_names[pbmc.obs["leiden"] == name][0] for name in "12")
    pbmc.obs.loc[[first, second], "leiden"] = ["2", "1"]
    with pytest.raises(ValueError, match="no longer match"):
        scllm.tl.relabel(pbmc, {"2": "B cell"})
    with pytest.warns(scllm.ScllmWarning, match="dropped.*1: MAIT"):
        assert annotated(pbmc)["status"].to_list()[:2] == ["manual", "ok"]


def test_a_correction_can_be_undone(pbmc):
    table = annotated(pbmc)
    for label in ("Treg", "MAIT", None):
        scllm.tl.relabel(pbmc, {"1": label})
    assert_same_table(scllm.get.annotations(pbmc), table)


def test_a_bad_correction_changes_nothing(pbmc):
    table = annotated(pbmc)
    with pytest.raises(ValueError, match="no cluster '77'"):
        scllm.tl.relabel(pbmc, {"0": "Treg", "77": "Treg"})
    assert_same_table(scllm.get.annotations(pbmc), table)


def test_labels_renamed_in_obs_are_not_lost(pbmc):
    annotated(pbmc)
    pbmc.obs[KEY] = pbmc.obs[KEY].cat.rename_categories({"platelet": "megakaryocyte"})
    scllm.tl.roll_up(pbmc)
    assert scllm.get.annotations(pbmc).loc["8", ["label", "status"]].to_list() == ["megakaryocyte", "manual"]


def test_the_users_spelling_wins(pbmc):
    annotated(pbmc)
    scllm.tl.relabel(pbmc, {"1": "NK"})
    assert scllm.get.annotations(pbmc).loc[["1", "6"], "label"].to_list() == ["NK", "NK"]


def test_roll_up_stays_current(pbmc):
    mdata = mudata.MuData({"rna": pbmc})
    annotated(mdata)
    scllm.tl.roll_up(mdata)
    scllm.tl.roll_up(mdata, ["lymphocyte", "monocyte"], key_added="lineage")
    scllm.tl.relabel(mdata, {"0": "Treg"})
    columns = mdata.obs.groupby(pbmc.obs["leiden"], observed=True)
    assert columns[f"rna:{KEY}_broad"].first().to_list() == [
        *("T cell", "T cell", "monocyte", "dendritic cell", "monocyte"),
        *("T cell", "natural killer cell", "T cell", "platelet"),
    ]
    assert columns["rna:lineage"].first().to_list()[1:4] == ["lymphocyte", "monocyte", "dendritic cell"]
    with pytest.raises(ValueError, match="no term for 'Blob'"):
        scllm.tl.roll_up(mdata, ["Blob"])


def test_subclusters_are_compared_with_their_siblings(pbmc):
    annotated(pbmc)
    scllm.tl.roll_up(pbmc)
    table = annotated(pbmc, within=f"{KEY}_broad", key_added="fine")
    assert_types(table)
    assert "CD3D" not in table.loc["5", "markers"]
    alone = scllm.tl.rank_markers(pbmc[pbmc.obs["leiden"].isin(["1", "5", "7"])], "leiden", n_genes=5)
    assert table.loc["1", "markers"].startswith(", ".join(alone.query("group == '1'")["names"]))
    assert [table.loc[name, "label"].split()[0] for name in "57"] == ["memory", "naive"]


def test_a_data_set_of_one_lineage(pbmc):
    assert_types(annotated(pbmc[pbmc.obs["leiden"].isin(["5", "7"])].copy()), [T_CELL] * 2)


def test_tissue_from_a_column(pbmc, server):
    pbmc.obs["organ"] = np.where(pbmc.obs["leiden"] == "0", "spleen", "blood")
    annotated(pbmc, llm=server.llm(), tissue="organ", strategy="zero_shot")
    tissues = {"MS4A1" in call.prompt: call.prompt.split(" in ")[1].split()[0] for call in server.calls}
    assert tissues == {True: "spleen", False: "blood"}


@pytest.mark.parametrize("source", ["prot", "table"])
def test_proteins_join_the_evidence(shared, server, source):
    mdata = mudata.read_h5mu(shared / "cells/bone_marrow_cite.h5mu")
    mdata["rna"].obsm["table"] = mdata["prot"].to_df()
    # This RNA lacks CD3 and CD8, so these look like NK cells without their antibodies.
    clusters = ["CD8+ T CD49f+", "CD8+ T CD57+ CD45RO+", "CD8+ T CD69+ CD45RA+"]
    for protein in (False, source):
        labels = annotated(mdata, "cell_type", tissue="bone marrow", protein=protein).loc[clusters, "label"]
        assert labels.str.contains("CD8").all() == bool(protein)
    annotated(mdata, "cell_type", llm=server.llm(), protein=source)
    assert any('surface proteins: "CD8"' in call.prompt for call in server.calls)
