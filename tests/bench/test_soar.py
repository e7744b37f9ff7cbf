"""SOAR's metrics and benchmark."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import annotated, by_markers
from hypothesis import given
from hypothesis import strategies as st

import scllm
from scllm import bench

pytestmark = pytest.mark.xdist_group("wordnet")
METRICS = ["rouge1", "rouge2", "rougeL", "meteor", "bleu1", "bleu2", "bleu", "exact_match", "f1"]


@pytest.fixture(scope="module")
def no_llm(shared):
    return bench.soar(data=shared / "soar/all.csv")


def test_stored_answers_match_the_paper(shared):
    stored = bench.soar_stored(shared / "soar").set_index("method")
    paper = pd.Series([31.88, 13.36, 31.76, 23.83, 41.07, 18.05, 27.23, 31.49], [*METRICS[:7], "f1"])
    assert (stored.loc["CellMarker2.0", paper.index] - paper).abs().max() < 1.6
    assert stored.loc["GPT-4", "agreement"] == pytest.approx(0.585, abs=0.002)


def test_metrics_by_hand(shared):
    scores = bench.score(["**Naive B cells**, since…", None], [["B cell", "naive B lymphocyte"], "T cell"])
    assert scores.index.to_list() == METRICS
    # "naive b cell" has all its words and pairs in some reference; three tokens answer four.
    expected = {
        "rouge1": 40,
        "rouge2": 100 / 3,
        "bleu1": 100,
        "bleu2": 100,
        "bleu": 100 * np.exp(-1 / 3),
        "f1": 40,
    }
    assert scores[list(expected)].to_dict() == pytest.approx(expected)
    assert scores["exact_match"] == 0
    assert bench.score(["CD4-positive, alpha-beta T cell"], [["cd4positive"]])["exact_match"] == 100


NAMES = st.lists(st.sampled_from(["cell", "t", "naive", "cd4+", "b-1"]), min_size=1, max_size=4).map(" ".join)


@given(
    st.lists(
        st.tuples(NAMES | st.text(max_size=20), st.lists(NAMES, min_size=1, max_size=3)),
        min_size=1,
        max_size=4,
    )
)
def test_scores_are_bounded_and_ignore_order(shared, items):
    answers, references = zip(*items, strict=True)
    scores = bench.score(answers, references)
    assert scores.between(0, 100 + 1e-9).all()
    np.testing.assert_allclose(
        bench.score(answers[::-1], [names[::-1] for names in references[::-1]]), scores
    )
    assert bench.score([names[0] for names in references], references)[
        ["rougeL", "f1", "bleu1"]
    ].min() == pytest.approx(100)


def test_meteor_is_missing_without_wordnet(monkeypatch):
    from nltk.corpus.reader import WordNetCorpusReader
    from nltk.corpus.util import LazyCorpusLoader

    monkeypatch.setitem(
        vars(sys.modules["nltk.corpus"]), "wordnet", LazyCorpusLoader("absent", WordNetCorpusReader)
    )
    with pytest.warns(scllm.ScllmWarning, match="WordNet"):
        scores = bench.score(["B cell"], [["B cell"]])
    assert scores.index[scores.isna()].to_list() == ["meteor"]


def test_unequal_lengths():
    with pytest.raises(ValueError, match="2 predictions for 1 references"):
        bench.score(["a", "b"], [["a"]])


def test_accuracy_with_no_llm(no_llm):
    overall = no_llm.scores.loc["overall"]
    assert (overall["n"], overall["skipped"], overall["requests"]) == (628, 502, 0)
    assert 0.72 <= overall["agreement"] < overall["agreement_high"] < overall["agreement_low"] + 0.08
    assert overall["rougeL"] > bench.soar_published()["rougeL"].max()
    items = no_llm.items.dropna(subset="agreement").sort_values("confidence", ascending=False)
    assert items["agreement"].head(len(items) // 2).mean() >= 0.82
    assert (no_llm.calibration["confidence"] - no_llm.calibration["agreement"]).abs().max() < 0.08


def test_subsets_and_comparison(no_llm):
    assert no_llm.scores.filter(like="dataset: ", axis=0)["n"].sum() == 628
    pbmc = no_llm.items.query("tissue == 'PBMC'")
    assert no_llm.scores.loc["tissue: PBMC", "agreement"] == pytest.approx(pbmc["agreement"].mean())
    singler = no_llm.comparison.query("method == 'SingleR'")
    assert singler[["source", "n"]].to_numpy().tolist() == [["recomputed", 628], ["published", 1191]]


def test_a_model_is_asked_as_annotate_markers_asks_and_resumes(shared, server):
    result = bench.soar(server.llm(price=(1, 1)), strategy="cot", data=shared / "soar", limit=5)
    assert result.scores.loc["overall", ["requests", "prompt_tokens", "cost"]].to_list() == pytest.approx(
        [10, 1000, 0.0012]
    )
    item = result.items.iloc[0]
    scllm.tl.annotate_markers({"x": item["markers"]}, server.llm(), tissue=item["tissue"], strategy="cot")
    assert bench.soar(server.llm(), strategy="cot", data=shared / "soar", limit=5).items.equals(result.items)
    assert len(server.calls) == 10


def test_soars_json_file(shared, tmp_path):
    base = {"subset": "own", "tissue": "blood", "broadtype": "x"}
    records = [
        {
            **base,
            "gene list": ["CD79A", "MS4A1"],
            "annotation": "B",
            "cl_name": "B cell",
            "cl_id": "CL:0000236",
        },
        {**base, "gene list": "GNLY, NKG7", "annotation": "Killer", "cl_name": None, "cl_id": "CL:0000084"},
        {**base, "gene list": "", "annotation": "T", "cl_name": "T cell", "cl_id": None},
    ]
    (tmp_path / "soar_rna.json").write_text(json.dumps(records))
    options = {
        "llm": lambda messages: by_markers(messages[1]["content"]),
        "strategy": "zero_shot",
        "data": tmp_path,
    }
    with pytest.warns(scllm.ScllmWarning, match="compiled.csv"):
        assert bench.soar(**options).items["agreement"].isna().all()
    for name in ("compiled.csv", "relation.csv"):
        shutil.copy(shared / "soar" / name, tmp_path)
    result = bench.soar(**options)
    assert result.items[["agreement", "exact_match"]].to_numpy().tolist() == [[1, 100], [0.5, 0]]
    assert result.scores.loc["overall", "skipped"] == 1


def test_downloads_are_checked_against_their_pins(shared, cache, monkeypatch):
    import pooch.core

    def download(url, fname, known_hash, *args, **kwargs):
        assert url.startswith("https://raw.githubusercontent.com/Winnie09/GPTCelltype_Paper/5944a415")
        shutil.copy(shared / "soar" / fname.name, fname)
        # The test data's all.csv lacks the markers of some rows, so only the other two are the originals.
        assert pooch.hashes.hash_matches(fname, known_hash) != (fname.name == "all.csv")

    monkeypatch.setattr(pooch.core, "stream_download", download)
    (cache / "datasets/soar").mkdir(parents=True)
    assert bench.soar(limit=3).items["agreement"].notna().any()


def test_own_labels(pbmc):
    annotated(pbmc)
    result = bench.compare(pbmc, "llm_celltype", "cell_type")
    assert result.items["n_cells"].sum() == pbmc.n_obs
    assert result.scores.loc["overall", "family_agreement"] > 0.85
    pbmc.obs["all_b"] = "B cells"
    share = (pbmc.obs["cell_type"] == "B").mean()
    assert bench.compare(pbmc, "all_b", "cell_type").scores.loc[
        "overall", "family_agreement"
    ] == pytest.approx(share)


def test_own_benchmark(pbmc, tmp_path):
    table = bench.from_anndata(pbmc, "cell_type", tissue="PBMC", n_genes=30)
    result = bench.soar(data=table)
    assert result.items["family_agreement"].min() >= 0.5
    table.to_csv(tmp_path / "own.csv", sep=";")
    with pytest.warns(scllm.ScllmWarning, match="compiled.csv"):
        assert bench.soar(data=tmp_path / "own.csv").items["label"].equals(result.items["label"])
