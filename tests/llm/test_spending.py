"""Dry runs, spending limits and batch files."""

import json
import math
from itertools import islice, permutations

import pytest
from helpers import MARKERS, by_markers
from loopback import completion

import scllm
from scllm.llm import BatchFile, BatchPending
from scllm.tl import annotate_markers


def test_a_dry_run_shows_what_is_then_sent(server, pbmc):
    plan = scllm.tl.annotate(pbmc, llm=server.llm(), dry_run=True)
    assert (plan.requests, server.calls, "llm_celltype" in pbmc.obs) == (9, [], False)
    assert math.isnan(plan.cost)
    assert "cost unknown" in repr(plan)
    scllm.tl.annotate(pbmc, llm=server.llm())
    assert sorted(map(str, plan.prompts["messages"])) == sorted(str(c.body["messages"]) for c in server.calls)
    again = scllm.tl.annotate(pbmc, llm=server.llm(), dry_run=True)
    assert (again.requests, again.cached, again.cost) == (0, 9, 0)


def test_a_dry_run_needs_no_key_and_knows_listed_prices():
    def cost(llm):
        plan = annotate_markers(MARKERS, llm, strategy="cot", dry_run=True)
        assert plan.requests == 6
        return plan.cost

    assert 0 < 10 * cost("gpt-4o-mini") < cost("openai:gpt-4o") < 0.1
    assert math.isnan(cost("openai:no-such-model"))
    assert cost("ollama:qwen3:8b") == 0


def test_a_spending_limit_stops_the_run_and_keeps_what_finished(server):
    markers = dict(enumerate(islice(permutations(MARKERS["t"]), 40)))
    llm = server.llm(price=(100, 0))
    with pytest.warns(scllm.ScllmWarning, match="spending limit of \\$0.25"):
        table = annotate_markers(markers, llm, max_cost=0.25)
    done = (table["status"] == "ok").sum()
    assert 10 < done == len(server.calls) < 40
    assert table.attrs["usage"]["cost"] == pytest.approx(done * 0.01)
    assert table.attrs["usage"]["cost"] <= 0.25
    assert set(annotate_markers(markers, llm, max_cost=1)["status"]) == {"ok"}
    assert len(server.calls) == 40


def test_a_limit_needs_a_price(server):
    with pytest.raises(ValueError, match="price of openai:test-model is unknown"):
        annotate_markers(MARKERS, server.llm(), max_cost=1)
    assert server.calls == []


def run_batch(batch, answer):
    """Do what a batch service does, returning the results in another order."""
    requests = [json.loads(line) for line in batch.requests.read_text().splitlines()]
    assert {(request["method"], request["url"]) for request in requests} == {("POST", "/v1/chat/completions")}
    lines = []
    for request in reversed(requests):
        text = answer(request["body"]["messages"][-1]["content"])
        response = text and {"status_code": 200, "body": completion(text).body}
        failure = None if text else {"message": "expired"}
        lines.append(json.dumps({"custom_id": request["custom_id"], "response": response, "error": failure}))
    batch.results.write_text("\n".join(lines))
    return len(requests)


@pytest.mark.parametrize(("strategy", "rounds"), [("grounded", 1), ("cot", 2)])
def test_batch_rounds(tmp_path, strategy, rounds):
    batch = BatchFile("gpt-4o", tmp_path / "batch.jsonl")
    for _ in range(rounds):
        with pytest.raises(BatchPending, match="Wrote 3 requests"):
            annotate_markers(MARKERS, batch, strategy=strategy)
        run_batch(batch, by_markers)
    assert annotate_markers(MARKERS, batch, strategy=strategy)["label"].to_list() == [
        "B cell",
        "T cell",
        "NK cell",
    ]


def test_a_request_that_keeps_failing_in_batches_is_given_up(tmp_path):
    batch = BatchFile("gpt-4o", tmp_path / "batch.jsonl")
    sizes = []
    for _ in range(3):
        with pytest.raises(BatchPending):
            annotate_markers(MARKERS, batch)
        sizes.append(run_batch(batch, lambda prompt: None if "GNLY" in prompt else by_markers(prompt)))
    with pytest.warns(scllm.ScllmWarning, match="expired"):
        assert annotate_markers(MARKERS, batch)["status"].to_list() == ["ok", "ok", "failed"]
    assert sizes == [3, 1, 1]


def test_damaged_batch_results(tmp_path):
    batch = BatchFile("gpt-4o", tmp_path / "batch.jsonl")
    batch.results.write_text('\n{"custom_id": "a"')
    with pytest.raises(ValueError, match="Line 2 of"):
        annotate_markers(MARKERS, batch)
