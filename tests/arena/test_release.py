"""The released files, and the faults in them that are corrected."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from arena.players import Oracle, asked, plain, saying, scattered

from scllm.bench import _arena, arena

CELLS, PERTURBATIONS, QUESTIONS = (
    "cell_sentences_fixed.jsonl",
    "test_perturbation.json",
    "ScientificQA_final.json",
)


@pytest.fixture(scope="module")
def perturbed(released, cells):
    return arena(Oracle(cells), judge=scattered, tasks="PP", data=released)


def test_cells_have_clean_genes_tissues_and_markers(cells):
    labelled = [cell for cell in cells if not cell.responses]
    assert len(labelled) == len({cell.ontology_id for cell in labelled}) == 608
    assert sum(cell.tissue is None for cell in labelled) == 319
    assert not any("ENSG" in gene for cell in cells for gene in cell.sentence)
    assert all(len(set(cell.markers)) == len(cell.markers) <= 50 for cell in labelled)
    assert sum(bool(cell.markers) for cell in labelled) > 550
    renamed = next(cell for cell in labelled if cell.label == "inflammatory macrophage")
    assert renamed.ontology_id == "CL:0000863"
    assert "macrophage" in renamed.description


def test_each_screen_has_its_own_mechanism(perturbed, cells):
    prompts = perturbed.items["prompt"]
    assert prompts.str.contains("CRISPR activation").sum() == 116
    assert prompts.str.contains("CRISPR interference").sum() == 22
    assert {asked(prompt, "Cell") for prompt in prompts} == {"K562"}
    for response in (response for cell in cells for response in cell.responses):
        against = response.down if response.mechanism == "activation" else response.up
        assert not set(response.targets) & set(against)
    assert (perturbed.items["flags"] == "repeated condition").sum() == 138 - 128


def test_order_of_candidates_does_not_give_away_direction(perturbed):
    rose = np.array(
        [
            [gene in truth.split("\n")[0][4:].split(", ") for gene in asked(prompt, "Genes that").split(", ")]
            for prompt, truth in perturbed.items[["prompt", "truth"]].to_numpy()
        ]
    )
    # Each position's usual direction, fitted on these very items, gets 86% in the release.
    assert np.maximum(rose.mean(0), 1 - rose.mean(0)).mean() < 0.6


def test_perturbation_baseline_and_knowledge(perturbed):
    metrics = perturbed.metrics.loc["perturbation"]
    assert metrics.loc["direction_accuracy", "baseline"] == pytest.approx(51.6, abs=0.05)
    assert metrics.loc["gene_recall", "baseline"] == pytest.approx(89, abs=0.5)
    assert metrics.loc["direction_accuracy", "value"] > 99
    for part in ("AHR, summary: The protein", "KLF1, GO biological process", "GO cellular component"):
        assert part in perturbed.items["knowledge"][0]


def test_true_answers_earn_full_marks(released, cells):
    result = arena(Oracle(cells), tasks=["CTA", "CC", "CG"], data=released, limit=60)
    values = result.metrics["value"]
    assert values["annotation", "same_term"] == values["generation", "gene_recall"] == 100
    assert values["generation", "rougeL"] == 100
    assert values["captioning", "same_term"] > 95
    assert not result.items["prompt"].str.contains('"others"').any()


def test_questions_are_cleaned_and_flagged(released):
    items = arena(plain, tasks="questions", data=released).items
    assert len(items) == items["id"].nunique() == 254
    assert not items["knowledge"].str.contains(r"###|Question\W*:|No Abstract").any()
    assert items["flags"].str.contains("passage trimmed").sum() >= 19
    assert items["flags"].str.contains("unseen study").sum() >= 97
    assert not any(truth in prompt for prompt, truth in items[["prompt", "truth"]].to_numpy())


def test_atlas_beats_baselines_without_the_judges_markers(folder):
    (folder / "cell_marker.txt").unlink()
    result = arena(data=folder, limit=60)
    metrics = result.metrics.loc["annotation"]
    assert list(result.scores.index) == ["annotation"]
    assert metrics.loc["hierarchical_f1", "value_low"] > metrics.loc["hierarchical_f1", "baseline"]
    assert metrics.loc["ontology_distance", "value"] < metrics.loc["ontology_distance", "baseline"]
    assert result.usage["requests"] == 0


def test_clone_layout_and_files_as_editors_save_them(folder, released):
    (folder / "data").mkdir()
    lines = (folder / CELLS).read_bytes().splitlines()
    (folder / CELLS).unlink()
    (folder / "data" / CELLS).write_bytes(b"\xef\xbb\xbf" + b"\r\n\r\n".join(lines))
    markers = folder / "cell_marker.txt"
    markers.write_text("My markers\n" + markers.read_text().replace("\t", ";").replace("Cell_M", "cell m"))
    changed, clean = (arena(plain, tasks="CG", data=data, limit=3).items for data in (folder, released))
    assert changed.equals(clean)


def _edit(path, change):
    if path.suffix == ".jsonl":
        records = [json.loads(line) for line in path.read_text().splitlines()]
        change(records)
        path.write_text("\n".join(map(json.dumps, records)))
    else:
        change(records := json.loads(path.read_bytes()))
        path.write_text(json.dumps(records))


@pytest.mark.parametrize(
    ("name", "task", "change", "message"),
    [
        (CELLS, "CTA", lambda r: r[4].pop("cell_sentence"), "line 5: `cell_sentence` is missing"),
        (CELLS, "CTA", lambda r: r[1].update(cell_ontology_id="CL:9"), "line 2: 'CL:9' is not a term"),
        (CELLS, "CTA", lambda r: r.insert(2, [1]), "line 3: it must be a JSON object"),
        (CELLS, "CTA", lambda r: r.clear(), "holds no items"),
        (PERTURBATIONS, "PP", lambda r: r[6].update(up_genes="A B"), "item 7: `up_genes` must be a list"),
        (PERTURBATIONS, "PP", lambda r: r[0].update(cell_type="HeLa"), "item 1: .* needs a `mechanism`"),
        (PERTURBATIONS, "PP", lambda r: r[0].update(down_genes=["HBZ"]), "item 1: .* both up and down"),
        (QUESTIONS, "SQA", lambda r: r[1]["response"][0].pop("answer"), "paper 2, question 1: `answer`"),
        (QUESTIONS, "SQA", lambda r: r[2].pop("response"), "paper 3: `response` must be a list"),
    ],
)
def test_bad_item_is_named_before_any_request(folder, server, name, task, change, message):
    _edit(folder / name, change)
    with pytest.raises(ValueError, match=f"{re.escape(name)}.*{message}"):
        arena(server.llm(), tasks=task, data=folder)
    assert not server.calls


@pytest.mark.parametrize(
    ("name", "task"),
    [
        (CELLS, "CTA"),
        ("cell_marker.txt", "CG"),
        (PERTURBATIONS, "PP"),
        ("NCBI_summary_of_genes.json", "PP"),
        ("gene_ontology_F.csv", "PP"),
        (QUESTIONS, "SQA"),
    ],
)
def test_broken_or_missing_file_is_named(folder, name, task):
    (folder / name).write_text('{"cut": ')
    with pytest.raises(ValueError, match=re.escape(name)):
        arena(plain, judge=saying("3"), tasks=task, data=folder)
    (folder / name).unlink()
    with pytest.raises(FileNotFoundError, match=re.escape(name)):
        arena(plain, judge=saying("3"), tasks=task, data=folder)


def test_fetch_pins_the_commit_and_the_hashes(released, monkeypatch):
    import pooch

    def retrieve(url, known_hash, fname, path):
        assert "/SUAT-AIRI/SC-Arena/f4480a220fa4872c4c747f52f8fc784401c592fc/" in url
        hashes[fname] = known_hash
        return Path(path, fname)

    hashes = {}
    monkeypatch.setattr(pooch, "retrieve", retrieve)
    assert _arena.fetch().name == "sc-arena"
    assert {path.name for path in released.iterdir()} <= set(hashes)
    for name in (CELLS, PERTURBATIONS, QUESTIONS, "cell_marker.txt"):
        assert hashes[name] == f"sha256:{pooch.file_hash(released / name)}"
