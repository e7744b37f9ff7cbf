"""The timed work. `speed.py` runs each task in a fresh process, in its tool's own environment.

A task prints one JSON object. Imports stand inside the tasks, since no environment has every tool.
"""

import json
import os
import sys
import time
import tracemalloc
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def timed(work: Callable[[], object], repeats: int = 1) -> float:
    """Return the seconds of the fastest of some runs."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def markers(tool: str, path: str) -> dict:
    """Rank markers in memory, after a run that compiles."""
    import anndata

    adata = anndata.read_h5ad(path)
    if tool == "scanpy":
        import scanpy as sc

        seconds = timed(lambda: sc.tl.rank_genes_groups(adata, "leiden", method="t-test", n_genes=10), 2)
        return {"seconds": seconds, "version": sc.__version__}
    import scllm

    seconds = timed(lambda: scllm.tl.rank_markers(adata, "leiden"), 2)
    tracemalloc.start()
    scllm.tl.rank_markers(adata, "leiden")
    return {"seconds": seconds, "memory": tracemalloc.get_traced_memory()[1] / (8 * adata.X.nnz)}


def whole_call(tool: str, path: str) -> dict:
    """Import a tool and label given clusters with no LLM, compilation included."""
    import anndata

    adata = anndata.read_h5ad(path)

    def ours() -> None:
        import scllm

        scllm.tl.annotate(adata)

    def peer() -> None:
        from cellconsensus import CellConsensus

        model = CellConsensus(clustering="precomputed", cluster_key="leiden")
        model.fit(adata)
        model.predict(level=3)

    return {"seconds": timed(ours if tool == "scllm" else peer)}


def with_llm(tool: str, url: str, path: str) -> dict:
    """Import a tool and its HTTP client, then label marker lists or cells with reasons."""
    data = json.loads(Path(path).read_text()) if path.endswith("json") else import_module("scanpy").read(path)
    start = time.perf_counter()
    if tool == "mllmcelltype":
        from mllmcelltype import annotate_clusters

        options = {"model": "m", "api_key": "none", "base_urls": f"{url}/chat/completions", "log_dir": "."}
        seconds = timed(
            lambda: annotate_clusters(data, "human", use_cache=False, return_reasoning=True, **options)
        )
    elif tool == "cell-annotator":
        # Its only way to name another address.
        os.environ.update(OPENAI_BASE_URL=url, OPENAI_API_KEY="sk-loopback-only")
        from cell_annotator import CellAnnotator

        import_module("openai")
        options = {"cluster_key": "leiden", "provider": "openai", "model": "m"}
        seconds = timed(lambda: CellAnnotator(data, "human", "blood", **options).annotate_clusters())
    else:
        import scllm

        import_module("openai")
        annotate = scllm.tl.annotate_markers if isinstance(data, dict) else scllm.tl.annotate
        seconds = timed(lambda: annotate(data, llm=scllm.llm.OpenAI("m", base_url=url)))
    return {"seconds": seconds, "with_imports": time.perf_counter() - start}


def local_model(path: str, max_tokens: str, temperature: str) -> dict:
    """Answer SOAR's first chain-of-thought prompt for 16 lists. At temperature 0 all write the same."""
    from transformers import pipeline, set_seed

    from scllm.llm import Question, Request, Run, Transformers
    from scllm.tl import annotate_markers

    llm = Transformers(SMOLLM, device="cpu")
    llm.max_attempts = 1
    plan = annotate_markers(json.loads(Path(path).read_text()), llm, strategy="cot", dry_run=True)
    chats = plan.prompts["messages"].to_list()
    peer = pipeline("text-generation", SMOLLM, dtype="float32", device="cpu")
    peer.tokenizer.padding_side = "left"
    Run().ask(llm, [Question(Request(chats[0], max_tokens=2))])
    peer(chats[0], max_new_tokens=2)

    sampling = {"temperature": float(temperature), "top_p": 0.9, "top_k": 50} if float(temperature) else {}
    options = {"do_sample": bool(sampling), "max_new_tokens": int(max_tokens), **sampling}
    questions = [Question(Request(chat, int(max_tokens), **sampling)) for chat in chats]
    ours, theirs = [], []
    set_seed(0)
    return {
        "seconds": timed(lambda: ours.extend(Run().ask(llm, questions))),
        "batch": timed(lambda: theirs.extend(peer(chats, batch_size=16, **options))),
        "single": None if sampling else timed(lambda: [peer(chat, **options) for chat in chats]),
        "lengths": [reply.completion_tokens for reply in ours],
        "batch_lengths": [len(peer.tokenizer.encode(r[0]["generated_text"][-1]["content"])) for r in theirs],
    }


def lists(path: str) -> dict:
    """Load the knowledge, then label marker lists with no LLM."""
    from scllm.tl import annotate_markers

    many = json.loads(Path(path).read_text())
    return {
        "load": timed(lambda: annotate_markers({"0": ["CD3D"]})),
        "seconds": timed(lambda: annotate_markers(many)),
    }


def scoring(path: str) -> dict:
    """Load the scoring libraries and WordNet, then score GPT-4's stored answers."""
    from scllm.bench import _soar_data, score

    data = _soar_data.load(path or None)
    from nltk.corpus import wordnet

    load = timed(lambda: wordnet.synsets("cell"))
    return {
        "load": load,
        "seconds": timed(lambda: score(data.stored["GPT-4"]["answer"], data.items["references"])),
    }


def importing() -> dict:
    """Import scanpy, then scllm with its main function."""
    return {
        "scanpy": timed(lambda: import_module("scanpy")),
        "seconds": timed(lambda: import_module("scllm").tl.annotate),
    }


def command(*arguments: str) -> dict:
    """Run the command, and read this process's peak memory (Linux)."""
    from scllm.cli import main

    seconds = timed(lambda: main(arguments) and sys.exit(1))
    peak = next(
        line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM")
    )
    return {"seconds": seconds, "gb": int(peak.split()[1]) * 1024 / 1e9}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
