"""Whole runs, against a server and a local model."""

import copy
import json
import re
import threading

import numpy as np
import pytest
from arena.players import plain, saying, scattered
from loopback import completion, error

import scllm
from scllm.bench import arena

SIZES = {"annotation": 608, "captioning": 608, "generation": 608, "perturbation": 138, "questions": 254}


def answer(call):
    return (scattered if call.body["model"] == "judge" else plain)(call.body["messages"])


def test_all_items_run_concurrently_and_resume_without_repeating(released, server):
    together, lock, served = threading.Barrier(8, timeout=30), threading.Lock(), []
    stops = [3000, 1000]

    def reply(call):
        with lock:
            if stops and len(served) >= stops[-1]:
                return error(402, "out of credit")
            served.append(json.dumps(call.body))
            early = len(served) <= together.parties
        if early:
            together.wait()
        return answer(call)

    def run():
        return arena(server.llm("model"), judge=server.llm("judge"), data=released)

    server.reply = reply
    while stops:
        before = set(threading.enumerate())
        with pytest.raises(scllm.llm.LLMError, match="credit"):
            run()
        # The replies that were in flight still reach the cache.
        for thread in set(threading.enumerate()) - before:
            if "work" in thread.name:
                thread.join()
        stops.pop()
    result = run()

    assert len(served) == len(set(served)) == 2 * 2216 - result.items["by_rule"].sum()
    assert result.usage["cached"] == 3000
    assert result.scores["n"].to_dict() == SIZES
    assert not result.scores[["failed", "unformatted"]].to_numpy().any()
    means = 20 * result.items.groupby("task", sort=False)["score"].mean()
    np.testing.assert_allclose(result.scores["score"], means)
    assert result.scores.eval("score_low < score < score_high").all()
    total, low, high = result.total
    assert low < total == pytest.approx(means.sum()) and total < high
    assert (result.items[["prompt", "answer", "knowledge", "reason"]] != "").to_numpy().all()
    assert "of 500" in repr(result)


def test_a_failed_request_is_missing_and_shifts_nothing(cells, server):
    def reply(call):
        cell = next(cell for cell in cells if " ".join(cell.sentence) in call.prompt)
        return error(400) if cell is cells[1] else f"[Predicted_Cell_Type: {cell.label}]"

    server.reply = reply
    with pytest.warns(scllm.ScllmWarning, match="1 of 4 items"):
        result = arena(server.llm(), judge=scattered, tasks="annotation", data=cells[:4])
    assert result.items["status"].tolist() == ["ok", "unanswered", "ok", "ok"]
    assert result.scores.loc["annotation", ["score", "failed"]].tolist() == [100, 1]
    assert result.metrics.loc[("annotation", "same_term"), ["value", "n"]].tolist() == [100, 3]
    assert result.total.isna().all()


def test_no_answer_at_all(treg):
    with pytest.warns(scllm.ScllmWarning, match="3 of 3 items"):
        result = arena(saying(""), judge=scattered, data=treg)
    assert result.scores["score"].isna().all()
    assert "failed" in repr(result)


def test_exact_matches_do_not_stand_for_a_failed_judge(cells):
    with pytest.warns(scllm.ScllmWarning):
        result = arena(saying(cells[0].label), judge=saying("Hm."), tasks="CTA", data=cells[:3])
    assert result.items["score"][0] == 5
    assert result.scores["score"].isna().all()


def test_a_looping_model_is_graded_and_cached(treg, server):
    server.reply = lambda call: completion("[Cell_Sentence: " + "FOXP3, " * 50, finish_reason="length")
    for _ in range(2):
        result = arena(server.llm(), tasks="generation", data=treg)
    assert len(server.calls) == 3
    assert result.scores[["failed", "unformatted"]].to_numpy().tolist() == [[0, 1]]
    assert result.items["repeated_genes"][0] == 98


def test_judges_are_averaged(treg):
    judges = [saying("Fine. [Score: 4]"), saying("Poor. [Score: 1]")]
    result = arena(plain, judge=judges, tasks="captioning", data=treg)
    assert result.scores["score"].tolist() == [50]
    assert result.items["reason"][0] == "function:<lambda>: Fine.\nfunction:<lambda> (2): Poor."
    with pytest.warns(scllm.ScllmWarning, match="could not be read"):
        result = arena(plain, judge=[judges[0], saying("Hm.")], tasks="captioning", data=treg)
    assert result.scores["score"].tolist() == [80]


def test_the_judge_sees_each_tasks_knowledge(released, server):
    server.reply = answer
    items = arena(plain, judge=server.llm("judge", concurrency=1), data=released, limit=1).items
    expected = [
        "Path: cell > ",
        "Definition of naive T cell",
        "Markers of this type: CD4",
        "GO molecular function",
        "Passage: ",
    ]
    for call, fact, row in zip(server.calls, expected, items.itertuples(), strict=True):
        assert fact in call.prompt and fact in row.knowledge and fact not in row.prompt
        for part in (row.prompt, row.truth, row.answer):
            assert json.dumps(part, ensure_ascii=False)[1:30] in call.prompt


def test_spending_limit_covers_model_and_judge(cells, server):
    server.reply = answer
    model, judge = (server.llm(name, price=(1, 1), concurrency=1) for name in ("model", "judge"))
    with pytest.warns(scllm.ScllmWarning, match="spending limit"):
        result = arena(model, judge=judge, tasks="captioning", data=cells[:30], max_cost=0.008)
    assert 30 < len(server.calls) < 60
    assert result.usage["cost"] <= 0.008


def test_batch_files_take_two_rounds(treg, tmp_path):
    model, judge = (scllm.llm.BatchFile(name, tmp_path / f"{name}.jsonl") for name in ("model", "judge"))
    for backend, player in ((model, plain), (judge, saying("[Score: 3]"))):
        with pytest.raises(scllm.llm.BatchPending, match="3 requests"):
            arena(model, judge=judge, data=treg)
        with backend.results.open("w") as file:
            for line in map(json.loads, backend.requests.read_text().splitlines()):
                body = completion(player(line["body"]["messages"])).body
                print(json.dumps({"custom_id": line["custom_id"], "response": {"body": body}}), file=file)
    assert arena(model, judge=judge, data=treg).scores["score"].tolist() == [60] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tasks": ["anotation"]}, "not 'anotation'"),
        ({"tasks": []}, "Choose `tasks`"),
        ({"tasks": "questions"}, "no items for 'questions'"),
        ({"limit": 0}, "`limit`"),
        ({"llm": None, "tasks": "captioning"}, "only the task 'annotation'"),
        ({"llm": [plain, plain]}, "one model"),
        ({"data": []}, "no items"),
    ],
)
def test_bad_arguments(treg, options, message):
    with pytest.raises(ValueError, match=message):
        arena(**{"llm": plain, "data": treg} | options)


def test_every_task_runs_with_a_real_model(folder, smollm):
    # Reading 200 genes takes the model seconds, so the sentences are cut short.
    for name in ("cell_sentences_fixed.jsonl", "test_perturbation.json"):
        text = (folder / name).read_text()
        (folder / name).write_text(re.sub(r'(_sentence": "(?:\S+ ){5})[^"]*', r"\1", text))
    model = copy.copy(smollm)
    model.max_tokens = 6
    result = arena(model, judge=scattered, data=folder, limit=1)
    assert list(result.scores.index) == list(SIZES)
    assert (result.items["status"] == "ok").all()
    assert result.items["reply"].nunique() > 2


def test_bertscore_ranks_a_paraphrase_above_another_cell(treg):
    pytest.importorskip("transformers")
    encoder = "sentence-transformers/all-MiniLM-L6-v2"
    replies = [treg[0].description, "A T cell that suppresses immune responses.", "A neuron of the retina."]
    scores = [
        arena(saying(r), tasks="CC", data=treg, bertscore=encoder).items["bertscore"][0] for r in replies
    ]
    assert scores[0] == pytest.approx(100, abs=0.01)
    assert scores[0] > scores[1] > scores[2]
