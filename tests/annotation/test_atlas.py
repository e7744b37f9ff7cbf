"""Annotation with no LLM: unknowns, flags, vocabularies and the user's own markers."""

import numpy as np
import pandas as pd
import pytest
from helpers import MARKERS, annotated

import scllm
from scllm.tl import annotate_markers


def label(genes, **options):
    return annotate_markers({"x": genes}, **options)["label"].item()


def test_the_tissue_settles_close_calls():
    genes = "C1QA C1QB C1QC CD68 AIF1 TYROBP CSF1R P2RY12"
    assert label(genes, tissue="frontal cortex") == "microglial cell"
    assert "macrophage" in label(genes, tissue="Colon")


@pytest.mark.parametrize(
    "genes", ["ACTB GAPDH B2M EEF1A1 TPT1 PPIA", "RPL13 RPS6 MT-CO1", "FOS JUN HSPA1A EGR1", ""]
)
def test_genes_of_no_type_give_unknown(genes):
    row = annotate_markers({"x": genes}).iloc[0]
    assert (row["label"], row["status"], row["ontology_id"]) == ("Unknown", "unknown", None)


def test_most_random_lists_give_unknown(pbmc):
    rng = np.random.default_rng(0)
    table = annotate_markers({i: rng.choice(pbmc.var_names, 10) for i in range(200)})
    assert (table["status"] == "unknown").mean() > 0.8
    assert table["confidence"].median() < 0.4


@pytest.mark.parametrize(
    ("genes", "flags"),
    [
        ("CD3D CD3E TRAC CD2 CD3G IL7R", ""),
        ("CD3D COL1A1 CD3E DCN TRAC LUM CD2 COL1A2", "mixed_lineages"),
        ("MT-CO1 MT-ND1 MT-CYB CD3D CD3E TRAC", "low_quality"),
        ("MKI67 TOP2A STMN1 CD3D CD3E TRAC", "cycling"),
    ],
)
def test_flags_from_markers(genes, flags):
    assert annotate_markers({"x": genes})["flags"].item() == flags


def test_flags_from_cells(pbmc):
    assert annotated(pbmc)["flags"].to_list() == [""] * 8 + ["few_cells"]
    b, t = (np.flatnonzero(pbmc.obs["leiden"] == name)[:60] for name in "06")
    counts = pbmc.X.toarray()
    counts[b] += counts[t]
    monocytes = (pbmc.obs["leiden"] == "2").to_numpy()
    counts[monocytes] = np.random.default_rng(0).binomial(counts[monocytes].astype(int), 0.1)
    pbmc.X = counts
    pbmc.obs["leiden"] = pbmc.obs["leiden"].cat.add_categories("doublets")
    pbmc.obs.loc[pbmc.obs_names[b], "leiden"] = "doublets"
    assert annotated(pbmc).loc[["doublets", "2"], "flags"].to_list() == ["mixed_lineages", "low_quality"]


def test_cells_picked_at_random_are_no_type(pbmc):
    pbmc.obs["leiden"] = pbmc.obs["leiden"].cat.add_categories("random")
    pbmc.obs.loc[pbmc.obs_names[::10], "leiden"] = "random"
    assert annotated(pbmc).loc["random", "status"] == "unknown"


def test_labels_restrict_the_atlas(pbmc):
    table = annotated(pbmc, labels=["B", "CD4 T", "CD8 T", "NK", "Myeloid"])
    expected = ["B", "CD8 T", "Myeloid", "Myeloid", "Myeloid", "CD4 T", "NK", "CD4 T"]
    assert table["label"].to_list()[:8] == expected
    assert annotated(pbmc, labels=["B", "T"]).loc["2", "status"] == "unknown"


def test_labels_that_the_atlas_cannot_know():
    with pytest.warns(scllm.ScllmWarning, match="'Blob'"):
        assert label(MARKERS["t"], labels=["T cell", "Blob"]) == "T cell"
    with pytest.raises(ValueError, match="No markers are known"):
        label(MARKERS["t"], labels=["Blob"])


OWN = {"Blob": ["OR4F5", "OR2T8", "OR51E1"], "My T": ["CD3D", "CD3E"]}


def test_own_markers_join_or_replace_the_atlas():
    markers = {"blob": OWN["Blob"], **MARKERS}
    joined = annotate_markers(markers, marker_db=OWN)["label"]
    assert joined[["blob", "b"]].to_list() == ["Blob", "B cell"]
    alone = annotate_markers(markers, marker_db=OWN, use_atlas=False)["label"]
    assert alone.to_list() == ["Blob", "Unknown", "My T", "Unknown"]


def test_own_markers_with_a_matrix(pbmc):
    own = {"Bees": ["MS4A1", "CD79A"], "Killers": ["GNLY", "GZMB", "FGFBP2"], "Clotters": ["PF4", "PPBP"]}
    table = annotated(pbmc, marker_db=own, use_atlas=False)
    assert table.loc[["0", "6", "8", "2"], "label"].to_list() == [*own, "Unknown"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("own.gmt", "Blob\tabout\tOR4F5\tOR2T8\nMy T\t\tCD3D\tCD3E\n"),
        ("own.csv", "My markers\n\nCell Type;Gene\nBlob;or4f5\nMy T;Cd3d\nMy T;CD3E\n"),
        ("own.tsv", "cell_type\tmarkers\nBlob\tOR4F5, OR2T8\nMy T\tCD3D, CD3E\n"),
    ],
)
def test_own_marker_files(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert label(MARKERS["t"], marker_db=tmp_path / name, use_atlas=False) == "My T"


@pytest.mark.parametrize(
    ("file", "use_atlas"), [("cellmarker2", True), ("cellmarker2", False), ("panglaodb", False)]
)
def test_public_databases(shared, file, use_atlas):
    table = annotate_markers(MARKERS, marker_db=shared / f"knowledge/{file}.tsv.gz", use_atlas=use_atlas)
    assert table["ontology_name"].to_list() == ["B cell", "T cell", "natural killer cell"]


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"strategy": "cot"}, ValueError, "needs an LLM"),
        ({"strategy": "guess"}, ValueError, "Choose from"),
        ({"n_genes": 0}, ValueError, "n_genes"),
        ({"labels": "T cell"}, TypeError, "list"),
        ({"labels": []}, ValueError, "labels"),
        ({"use_atlas": False}, ValueError, "marker_db"),
        ({"marker_db": pd.DataFrame({"a": [1]})}, ValueError, "columns"),
        ({"context": "x" * 20_000}, ValueError, "limit"),
        ({"tissue": ["lung"]}, TypeError, "tissue"),
        ({"llm": 3}, TypeError, "llm"),
        ({"llm": "qwen3:8b"}, ValueError, "ollama:"),
    ],
)
def test_bad_options(options, error, cause):
    with pytest.raises(error, match=cause):
        annotate_markers(MARKERS, **options)
