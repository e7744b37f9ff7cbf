"""Real models, in this process and behind a real server."""

import os
import socket
import subprocess
import sys
import time
import warnings
from pathlib import Path
from urllib.request import urlopen

import pytest
from helpers import MARKERS, annotated, assert_types

import scllm
from scllm.llm import LLMError, Question, Request, Run, Transformers

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.xdist_group("models")

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def served():
    if not os.environ.get("CI"):
        pytest.importorskip("uvicorn", reason="needs the `server` dependency group")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    program = Path(sys.executable).with_name("transformers")
    arguments = [
        "serve",
        SMOLLM,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--device",
        "cpu",
        "--dtype",
        "float32",
    ]
    with subprocess.Popen([program, *arguments], stdout=subprocess.DEVNULL) as process:
        try:
            for _ in range(360):
                assert process.poll() is None, (
                    "The server stopped; is the `server` dependency group installed?"
                )
                try:
                    urlopen(f"http://127.0.0.1:{port}/health", timeout=5).close()
                    break
                except OSError:
                    time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def run_tolerantly(adata, llm, strategy):
    """A model of this size often rambles past any limit, which must end as `failed`, not as an error."""
    llm.max_attempts = 1
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Requests failed")
        table = annotated(adata, llm=llm, strategy=strategy)
    assert table["label"].isna().to_list() == (table["status"] == "failed").to_list()
    assert table.query("status == 'failed'")["rationale"].str.contains("cut off|could not be read").all()
    assert adata.uns["llm_celltype"]["usage"]["completion_tokens"] > 10
    return table


def test_grounded_by_likelihood_always_gives_a_valid_label(pbmc, smollm):
    table = annotated(pbmc, llm=smollm)
    assert_types(table)
    assert table["rationale"].str.contains("of its likelihood").all()


@pytest.mark.parametrize("strategy", ["zero_shot", "cot"])
def test_soar_in_process(pbmc, strategy):
    state = torch.get_rng_state()
    table = run_tolerantly(pbmc, Transformers(SMOLLM, max_tokens=200), strategy)
    assert (table["status"] == "ok").any()
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("strategy", ["grounded", "zero_shot", "cot"])
def test_over_http(pbmc, served, strategy):
    llm = scllm.llm.OpenAI(SMOLLM, base_url=served, concurrency=1, options={"max_tokens": 100, "seed": 0})
    run_tolerantly(pbmc[pbmc.obs["leiden"].isin(["0", "2", "6"])].copy(), llm, strategy)


def test_batches_decode_as_transformers_does_alone(smollm):
    prompts = ["Say hi.", "What is the capital of France? Answer briefly.", "Name one colour of the rainbow."]
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    replies = Run().ask(smollm, [Question(Request(chat)) for chat in chats])
    pipeline = transformers.pipeline("text-generation", SMOLLM, dtype="float32", device="cpu")
    alone = [pipeline(chat, do_sample=False, max_new_tokens=64)[0]["generated_text"][-1] for chat in chats]
    assert [reply.text for reply in replies] == [message["content"].strip() for message in alone]

    choices = ("Paris", "The capital is Rome, in Italy")
    (reply,) = Run().ask(smollm, [Question(Request(chats[1], choices=choices))])
    start = pipeline.tokenizer.apply_chat_template(chats[1], add_generation_prompt=True)["input_ids"]
    for choice, likelihood in zip(choices, reply.likelihoods, strict=True):
        end = [*pipeline.tokenizer.encode(choice), pipeline.tokenizer.eos_token_id]
        loss = pipeline.model(
            torch.tensor([start + end]), labels=torch.tensor([[-100] * len(start) + end])
        ).loss
        assert likelihood == pytest.approx(-loss.item() * len(end), abs=1e-2)


def test_a_completion_model_gets_a_cell_sentence(pbmc):
    """distilgpt2 stands in for Cell2Sentence, which takes the same kind of prompt."""
    with pytest.raises(LLMError, match="chat=False"):
        scllm.tl.annotate_markers(MARKERS, "hf:distilbert/distilgpt2")
    llm = Transformers("distilbert/distilgpt2", chat=False, max_tokens=24)
    plan = scllm.tl.annotate(pbmc, llm=llm, strategy="zero_shot", dry_run=True)
    assert "Cell sentence: MALAT1 " in plan.prompts["messages"][0][0]["content"]
    run_tolerantly(pbmc, llm, "zero_shot")
    assert set(scllm.tl.annotate_markers(MARKERS, llm)["status"]) == {"ok"}
