"""Faults that must lose nothing."""

import errno
import itertools
import json
import random
import signal
import subprocess
import sys
import tracemalloc
import warnings
from collections import Counter
from pathlib import Path
from threading import Event

import pytest
from helpers import MARKERS, ONE, by_markers, own_warnings
from loopback import DROP, Raw, completion, error

import scllm
from scllm.tl import annotate_markers

MANY = {str(i): ["CD3D", "CD3E", "TRAC", f"ID{i}X"] for i in range(500)}


def own_label(call):
    """Answer with a label that only this cluster can have."""
    return "Label: cell " + call.prompt.partition('"ID')[2].partition("X")[0]


@pytest.fixture(autouse=True)
def _made_up_genes():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* gene names were recognised")
        yield


def test_a_server_that_fails_a_fifth_of_its_requests(server):
    troubles, rng = [error(429), error(500), DROP, completion("Label: ce", "length")], random.Random(0)
    server.reply = lambda call: rng.choice(troubles) if rng.random() < 0.2 else own_label(call)
    with pytest.warns(scllm.ScllmWarning, match="Requests failed"):
        table = annotate_markers(MANY, server.llm(max_retries=1, concurrency=32))
    done = table[table["status"] == "ok"]
    assert done["label"].to_list() == [f"cell {name}" for name in done.index]
    rest = table.drop(done.index)
    assert (set(rest["status"]), rest["label"].count()) == ({"failed"}, 0)
    server.reply, server.calls = own_label, []
    assert annotate_markers(MANY, server.llm())["label"].to_list() == [f"cell {name}" for name in MANY]
    assert len(server.calls) == 500 - len(done) < 30


def test_a_server_that_dies_is_not_asked_for_the_rest(server):
    count = itertools.count()
    server.reply = lambda call: own_label(call) if next(count) < 50 else DROP
    with pytest.warns(scllm.ScllmWarning, match="Requests failed for 450"):
        annotate_markers(MANY, server.llm(max_retries=0))
    assert len(server.calls) < 120


def command(server, folder, n_clusters):
    table = folder / "markers.csv"
    table.write_text(
        "\n".join(f"c{name},{','.join(genes)}" for name, genes in list(MANY.items())[:n_clusters])
    )
    return [sys.executable, "-m", "scllm", "annotate", table, "--llm", "m", "--base-url", server.url, "--out"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_an_interrupted_run_repeats_no_finished_request(server, tmp_path, stop):
    count, stalled = itertools.count(1), Event()

    def reply(call):
        if (number := next(count)) <= 10:
            return own_label(call)
        # All 16 threads are stuck, so each has stored its earlier replies.
        if number == 10 + 16:
            stalled.set()
        return (server.closed.wait(120), DROP)[1]

    server.reply = reply
    arguments = [*command(server, tmp_path, 40), tmp_path / "out.csv"]
    # A test runner may have SIGINT ignored, which its children would inherit.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        signal.signal(signal.SIGINT, previous)
        assert stalled.wait(90)
        process.send_signal(getattr(signal, stop))
        assert "Traceback" not in process.communicate(timeout=20)[1]
    assert process.returncode in {130, -9}
    assert not (tmp_path / "out.csv").exists()
    server.reply, server.calls = own_label, []
    subprocess.run(arguments, check=True, capture_output=True)
    assert len(server.calls) == 30


def test_two_processes_share_a_cache(server, tmp_path):
    server.reply = own_label
    arguments = command(server, tmp_path, 200)
    processes = [
        subprocess.Popen([*arguments, tmp_path / f"{n}.csv"], stdout=subprocess.DEVNULL) for n in "ab"
    ]
    assert [process.wait(120) for process in processes] == [0, 0]
    assert max(Counter(call.prompt for call in server.calls).values()) <= 2
    server.calls = []
    subprocess.run([*arguments, tmp_path / "c.csv"], check=True, capture_output=True)
    assert server.calls == []
    assert len({(tmp_path / f"{name}.csv").read_text() for name in "abc"}) == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:20],
        lambda text: "",
        lambda text: "[]",
        lambda text: text.replace("T cell", "B cell"),
    ],
)
def test_a_damaged_entry_is_asked_again(server, cache, damage):
    annotate_markers(ONE, server.llm())
    (entry,) = cache.rglob("*.json")
    entry.write_text(damage(entry.read_text()))
    assert [annotate_markers(ONE, server.llm())["label"].item() for _ in range(2)] == ["T cell"] * 2
    assert len(server.calls) == 2


@pytest.mark.parametrize("trouble", ["not a folder", errno.ENOSPC, errno.EROFS])
def test_a_cache_that_cannot_be_written(server, cache, monkeypatch, trouble):
    def refuse(path, text):
        path.write_bytes(text[:10].encode())
        raise OSError(trouble, "cannot write")

    if trouble == "not a folder":
        cache.touch()
    else:
        monkeypatch.setattr(Path, "write_text", refuse)
    server.reply = lambda call: by_markers(call.prompt)
    with pytest.warns(scllm.ScllmWarning, match="could not be cached") as caught:
        table = annotate_markers(MARKERS, server.llm(), strategy="cot")
    assert (len(own_warnings(caught)), set(table["status"]), list(cache.rglob("*.json"))) == (1, {"ok"}, [])


@pytest.mark.parametrize("status", [200, 500])
def test_a_huge_reply_is_refused_in_little_memory(server, status):
    annotate_markers({"b": MARKERS["b"]}, server.llm())
    server.reply = lambda call: Raw(status, itertools.repeat(b" " * 2**16, 2**14))
    tracemalloc.start()
    try:
        with pytest.warns(scllm.ScllmWarning, match="larger than 4 MiB"):
            annotate_markers(ONE, server.llm())
        assert tracemalloc.get_traced_memory()[1] < 40 * 2**20
    finally:
        tracemalloc.stop()


def test_the_released_cache_format_is_read(cache):
    """An entry as version 0.1 wrote it."""
    entry = json.loads((Path(__file__).parents[1] / "data/cache_v1.json").read_text())
    path = cache / entry["path"]
    path.parent.mkdir(parents=True)
    path.write_text(entry["content"])
    llm = scllm.llm.Function(lambda messages: "B cell", cache_as="stored")
    assert annotate_markers(ONE, llm, strategy="zero_shot")["label"].item() == "T cell"
