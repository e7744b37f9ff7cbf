"""Cells and annotations that users bring."""

import anndata
import numpy as np
import pandas as pd
import pytest
from arena.players import asked, plain, saying

import scllm
from scllm.bench import KnowledgeCell, arena, judge_annotations, knowledge_cells


def test_cells_from_anndata(pbmc):
    before = pbmc.X.copy()
    cells = knowledge_cells(pbmc, "cell_type", n_cells=2, tissue="blood")
    assert len(cells) == 18
    assert cells == knowledge_cells(pbmc, "cell_type", n_cells=2, tissue="blood")
    assert (before != pbmc.X).nnz == 0
    b_cell = next(cell for cell in cells if cell.ontology_id == "CL:0000236")
    assert "CD79A" in b_cell.markers[:5]
    assert len(b_cell.sentence) == 200
    # Some cell of the type ranks its genes in exactly this order.
    genes = [gene for gene in b_cell.sentence if gene in pbmc.var_names]
    counts = pbmc[pbmc.obs["cell_type"] == b_cell.label, genes].X.toarray()
    assert ((np.diff(counts) <= 0).all(1) & (counts > 0).all(1)).any()

    result = arena(plain, judge=saying("[Score: 2]"), data=cells)
    assert result.scores["n"].to_dict() == {"annotation": 18, "captioning": 18, "generation": 9}
    assert result.items["truth"].iloc[-1].count("A real cell") == 2
    assert asked(result.items["prompt"][0], "Tissue") == "blood"


def test_backed_mouse_data_without_housekeeping_genes(shared):
    adata = anndata.read_h5ad(shared / "cells/mouse_pancreas_e15.h5ad", backed="r")
    adata.obs["cell_type_ontology_term_id"] = "CL:0000169"
    cells = knowledge_cells(adata, "cell_type", n_cells=1, filter_genes=True)
    assert {(cell.species, cell.ontology_id) for cell in cells} == {("mouse", "CL:0000169")}
    assert not any(gene.startswith("mt-") or gene == "Rps3" for cell in cells for gene in cell.sentence)


def test_unusable_labels_and_matrices(pbmc):
    with pytest.raises(ValueError, match="must hold cell types"):
        knowledge_cells(pbmc, "leiden")
    with pytest.raises(TypeError, match="knowledge_cells"):
        arena(plain, data=pbmc)
    with pytest.raises(TypeError, match="list of genes"):
        KnowledgeCell("T cell", "CD3D CD3E")
    small = pbmc[:200, :500].copy()
    small.obs["kind"] = np.where(np.arange(200) % 2, "T cell", "odd ones")
    with pytest.warns(scllm.ScllmWarning, match="'odd ones'"):
        cells = knowledge_cells(small, "kind", n_cells=1)
    assert arena(plain, tasks="CTA", data=cells).metrics.loc[("annotation", "same_term"), "n"] == 1
    small.X = small.X.toarray() - 0.5
    small.obs["kind"] = np.where(np.arange(200) % 2, "T cell", "B cell")
    with pytest.raises(ValueError, match="scaled"):
        knowledge_cells(small, "kind")


def test_judging_a_soar_run(shared, server):
    run = scllm.bench.soar(data=shared / "soar", limit=20)
    server.reply = lambda call: "Near. [Score: 3]"
    result = judge_annotations(run, judge=server.llm())
    assert result.items["answer"].tolist() == run.items["label"].tolist()
    assert result.items["truth"].tolist() == run.items["true_label"].tolist()
    assert {3, 5} <= set(result.items["score"])
    assert result.scores.loc["annotation", "score"] == pytest.approx(20 * result.items["score"].mean())
    assert result.params["llm"] == "scllm (no LLM)"


def test_judging_own_annotations_weighs_cells():
    obs = pd.DataFrame(
        {"mine": ["B cells"] * 7 + ["monocyte"] * 2 + [None], "true": ["B cell"] * 7 + ["T cell"] * 3},
        index=list("abcdefghij"),
    )
    compared = scllm.bench.compare(anndata.AnnData(obs=obs), "mine", "true")
    result = judge_annotations(compared, judge=saying("[Score: 1]"))
    assert result.scores.loc["annotation", "score"] == pytest.approx(20 * (7 * 5 + 2 * 1 + 0) / 10)


def test_judging_a_table():
    table = pd.DataFrame(
        {"label": ["Treg", None], "true_label": "regulatory T cell", "status": ["ok", "failed"]}
    )
    with pytest.warns(scllm.ScllmWarning, match="annotation failed"):
        assert judge_annotations(table, judge=plain).scores[["score", "failed"]].to_numpy().tolist() == [
            [100, 1]
        ]
    with pytest.raises(ValueError, match="`true_label`"):
        judge_annotations(table[["label"]], judge=plain)
    with pytest.raises(ValueError, match="Row 2"):
        judge_annotations(table.assign(true_label=["T cell", None]), judge=plain)
