"""Servers as they really behave, and keys that must stay where they belong."""

import asyncio
import itertools
import logging
import socket
import time
from threading import Barrier

import pytest
from helpers import MARKERS, ONE, annotated, by_markers, own_warnings
from loopback import DROP, Raw, completion, error

import scllm
from scllm.llm import LLMError, OpenAI
from scllm.tl import annotate_markers

KEY = "sk-very-secret-0123456789"
LABELS = ["B cell", "T cell", "NK cell"]


def in_turn(*replies):
    """Give these replies in order, and the last one from then on."""
    queue = itertools.chain(replies, itertools.repeat(replies[-1]))
    return lambda call: next(queue)


def test_requests_run_concurrently_and_usage_is_recorded(server):
    everyone = Barrier(3, timeout=20)
    server.reply = lambda call: (everyone.wait(), by_markers(call.prompt))[1]
    table = annotate_markers(MARKERS, server.llm(price=(1, 10)))
    assert table["label"].to_list() == LABELS
    usage = table.attrs["usage"]
    assert (usage["requests"], usage["prompt_tokens"], usage["completion_tokens"]) == (3, 300, 60)
    assert usage["cost"] == pytest.approx(9e-4)
    assert usage["seconds"] > 0


UNUSABLE = [
    completion("Label: T ce", "length"),
    completion(""),
    completion(None),
    completion("I can't help with that."),
    completion("T cell", refusal="No."),
    completion("T cell", "content_filter"),
    Raw(200, {"choices": None, "usage": None}),
    Raw(200, {"error": {"message": "upstream failed"}}),
    Raw(200, [1]),
    Raw(200, b"<html>"),
]


@pytest.mark.parametrize("reply", UNUSABLE)
def test_unusable_replies_are_asked_again_then_fail_and_are_not_cached(server, reply):
    server.reply = in_turn(reply, reply, reply, reply, "T cell")
    with pytest.warns(scllm.ScllmWarning, match="Requests failed for 1 of 1"):
        row = annotate_markers(ONE, server.llm()).iloc[0]
    assert (row["status"], row["label"], len(server.calls)) == ("failed", None, 3)
    assert annotate_markers(ONE, server.llm())["label"].item() == "T cell"


def test_retries_differ_from_the_request_that_failed(server):
    server.reply = in_turn(completion("Reasoning: the", "length"), "Let me see what is here.", "T cell")
    annotate_markers(ONE, server.llm())
    assert [call.body["max_tokens"] for call in server.calls] == [1024, 2048, 2048]
    assert server.calls[2].prompt.endswith("`Label: <one cell type>`.")


def test_reasoning_in_its_own_field_and_content_in_parts(server):
    server.reply = lambda call: completion(
        [{"type": "text", "text": "T cell"}], reasoning_content="CD3D, so…"
    )
    assert annotate_markers(ONE, server.llm())["rationale"].item().startswith("CD3D, so…")


@pytest.mark.parametrize(
    ("reply", "remedy"),
    [
        (error(401, f"Incorrect key {KEY}"), "api_key"),
        (error(404, "No such model"), "model name"),
        (Raw(400, [{"error": {"message": "Invalid model name"}}]), "model name"),
        (error(429, "You exceeded your quota", "insufficient_quota"), "credit"),
        (error(307, location="/elsewhere"), "Redirects"),
    ],
)
def test_fatal_errors_stop_at_once(server, pbmc, reply, remedy):
    server.reply = lambda call: reply
    with pytest.raises(LLMError, match=remedy) as caught:
        annotated(pbmc, llm=server.llm(api_key=KEY, concurrency=1))
    assert len(server.calls) == 1
    assert KEY not in str(caught.getrepr(style="native"))
    assert "llm_celltype" not in {*pbmc.obs, *pbmc.uns}


@pytest.mark.parametrize("trouble", [error(500), error(429), DROP])
def test_passing_trouble_is_waited_out(server, trouble):
    server.reply = in_turn(trouble, "T cell")
    assert annotate_markers(ONE, server.llm())["label"].item() == "T cell"


def test_retry_after_is_honoured(server):
    opens = time.monotonic() + 1.5
    server.reply = lambda call: "T cell" if time.monotonic() > opens else error(429, retry_after=2)
    assert annotate_markers(ONE, server.llm(max_retries=1))["label"].item() == "T cell"


def test_a_slow_reply_is_waited_for(server):
    server.reply = lambda call: (server.closed.wait(40), "T cell")[1]
    assert annotate_markers(ONE, server.llm())["label"].item() == "T cell"
    assert len(server.calls) == 1


@pytest.mark.parametrize("trouble", [error(500), error(400, "context too long"), DROP])
def test_one_cluster_fails_for_good(server, trouble):
    server.reply = lambda call: trouble if "GNLY" in call.prompt else by_markers(call.prompt)
    for _ in range(2):
        with pytest.warns(scllm.ScllmWarning, match="1 of 3 clusters \\('nk'\\)") as caught:
            table = annotate_markers(MARKERS, server.llm(max_retries=0))
        assert (len(own_warnings(caught)), table["label"].fillna("").to_list()) == (
            1,
            ["B cell", "T cell", ""],
        )
    server.calls.clear()
    server.reply = lambda call: by_markers(call.prompt)
    assert annotate_markers(MARKERS, server.llm())["label"].to_list() == LABELS
    assert len(server.calls) == 1


def test_nothing_listens():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(LLMError, match=f"^{address} could not be reached"):
            annotate_markers(MARKERS, OpenAI("m", base_url=f"{address}/v1", max_retries=1))


@pytest.mark.parametrize("drips", [False, True])
def test_the_server_never_finishes(server, drips):
    drip = Raw(200, (b" " for _ in iter(lambda: server.closed.wait(0.05), True)))
    server.reply = lambda call: drip if drips else (server.closed.wait(60), DROP)[1]
    with pytest.raises(LLMError, match=r"127\.0\.0\.1:\d+ did not answer within 0\.5 s"):
        annotate_markers(ONE, server.llm(timeout=0.5))
    assert len(server.calls) == 1


@pytest.mark.parametrize("named", [True, False])
def test_rejected_parameters_are_dropped(server, named):
    def reply(call):
        for name in ["top_k", *["temperature", "top_p", "max_tokens"] * named]:
            if name in call.body:
                return error(400, f"Unsupported parameter: '{name}'" if named else "Bad request")
        return by_markers(call.prompt)

    server.reply = reply
    assert annotate_markers(MARKERS, server.llm(), strategy="zero_shot")["label"].to_list() == LABELS
    assert ("max_completion_tokens" in server.calls[-1].body) == named


def test_the_cache_is_keyed_by_all_that_shapes_a_reply(server):
    server.reply = in_turn("T cell", "B cell")
    first, second = (annotate_markers(ONE, server.llm()) for _ in range(2))
    assert first.equals(second)
    assert (len(server.calls), second.attrs["usage"]["cached"]) == (1, 1)
    others = [
        server.llm("other"),
        server.llm(options={"seed": 1}),
        OpenAI("test-model", base_url=server.url + "x"),
    ]
    for llm, options in [*((llm, {}) for llm in others), (server.llm(), {"tissue": "lung"})]:
        assert annotate_markers(ONE, llm, **options)["label"].item() == "B cell"
    assert len(server.calls) == 5


def test_nothing_carries_over_from_a_failed_run(server):
    server.reply = lambda call: "" if call.body["model"] == "broken" else by_markers(call.prompt)
    with pytest.warns(scllm.ScllmWarning):
        annotate_markers(MARKERS, server.llm("broken"))
    assert annotate_markers(MARKERS, [server.llm()])["label"].to_list() == LABELS


def test_inside_a_running_event_loop(server):
    async def notebook_cell():
        return annotate_markers(ONE, server.llm())

    assert asyncio.run(notebook_cell())["label"].item() == "T cell"


def test_functions_are_cached_only_by_name():
    assert [annotate_markers(ONE, lambda _, a=a: a)["label"].item() for a in LABELS] == LABELS
    named = [scllm.llm.Function(lambda _, a=a: a, cache_as="mine") for a in LABELS]
    assert [annotate_markers(ONE, llm)["label"].item() for llm in named] == ["B cell"] * 3


def test_a_function_that_raises():
    with pytest.raises(ZeroDivisionError):
        annotate_markers(MARKERS, lambda messages: 1 / 0)
    with pytest.warns(scllm.ScllmWarning, match="raised KeyError"):
        table = annotate_markers(MARKERS, lambda m: {"T cell": "T cell"}[by_markers(m[-1]["content"])])
    assert table["status"].to_list() == ["failed", "ok", "failed"]


@pytest.mark.parametrize("by_variable", [False, True])
def test_environment_credentials_stay_away_from_other_servers(server, monkeypatch, by_variable):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Token: {KEY}")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    annotate_markers(ONE, "gpt-4o" if by_variable else server.llm())
    assert KEY not in str(server.calls[0].headers)


def test_a_key_goes_to_its_server_and_nowhere_else(server, pbmc, tmp_path, cache, caplog):
    caplog.set_level(logging.DEBUG)
    server.reply = lambda call: (
        error(400, KEY) if "PPBP" in call.prompt else f"Reasoning: {KEY}\nLabel: T cell"
    )
    llm = server.llm(api_key=KEY)
    with pytest.warns(scllm.ScllmWarning) as caught:
        annotated(pbmc, llm=llm)
    assert server.calls[0].headers["authorization"] == f"Bearer {KEY}"
    pbmc.write_h5ad(tmp_path / "saved.h5ad")
    scllm.pl.report(pbmc, tmp_path / "report.html")
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert sum(cache in path.parents for path in files) == 8
    assert [path for path in files if KEY.encode() in path.read_bytes()] == []
    assert KEY not in f"{llm!r} {llm.settings()} {own_warnings(caught)} {caplog.text}"


def test_azure(server, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", server.url.removesuffix("v1"))
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", KEY)
    annotate_markers(ONE, "azure:my-deployment")
    (call,) = server.calls
    assert call.path == "/openai/deployments/my-deployment/chat/completions?api-version=2024-10-21"
    assert call.headers["api-key"] == KEY


def test_ollama(server, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{server.server_port}")
    annotate_markers(ONE, "ollama:qwen3:8b")
    assert (server.calls[0].path, server.calls[0].body["model"]) == ("/v1/chat/completions", "qwen3:8b")


@pytest.mark.parametrize("provider", ["anthropic", "gemini", "openrouter", "deepseek"])
def test_each_provider_needs_its_own_key(monkeypatch, provider):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(LLMError, match=f"Set {provider.upper()}_API_KEY"):
        annotate_markers(ONE, f"{provider}:some/model")
