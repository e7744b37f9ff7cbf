"""Measure scllm beside its peers in one run: `python benchmarks/speed.py [PART ...]`.

Peers are installed from PyPI into `benchmarks/.peers`, and talk only to a loopback server. The whole
run takes about half an hour on two cores, and needs 10 GB of disk for the simulated cells.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import simulate
import slow_server

HERE = Path(__file__).resolve().parent
PEERS = {
    "scanpy 1.11": ["scanpy==1.11.*"],
    "scanpy 1.12": ["scanpy==1.12.*"],
    "cellconsensus": ["cellconsensus==1.2.*"],
    "cell-annotator": ["cell-annotator==0.3.*", "openai"],
    "mllmcelltype": ["mllmcelltype==2.0.*"],
}


class Bench:
    """The parts of the benchmark. Each yields lines to print."""

    def __init__(self, folder: Path, args: argparse.Namespace) -> None:
        self.folder, self.args = folder, args
        self.cells = cache(self._cells)

    def _cells(self, n_cells: int, **options: int) -> Path:
        name = "-".join(map(str, [n_cells, *(part for item in options.items() for part in item)]))
        return simulate.write_cells(self.folder / f"{name}.h5ad", n_cells, **options)

    def _lists(self, n_lists: int) -> Path:
        path = self.folder / f"{n_lists}.json"
        path.write_text(json.dumps(simulate.marker_lists(n_lists)))
        return path

    def _python(self, peer: str) -> Path:
        home = HERE / ".peers" / peer.replace(" ", "-")
        if not (home / "ready").exists():
            base = self.args.python312 if peer == "scanpy 1.12" else sys.executable
            subprocess.run([base, "-m", "venv", "--clear", home], check=True)
            subprocess.run([home / "bin/pip", "install", "-q", *PEERS[peer]], check=True, capture_output=True)
            (home / "ready").touch()
        return home / "bin/python"

    def _task(self, *arguments: object, peer: str | None = None, cold: bool = False) -> dict:
        """Run a task with an empty reply cache, no keys and, if `cold`, nothing compiled."""
        with TemporaryDirectory(dir=self.folder) as scratch:
            env = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
            env |= {"SCLLM_CACHE_DIR": scratch} if arguments[0] != "scoring" else {}
            env |= {"NUMBA_CACHE_DIR": scratch if cold else str(self.folder / "compiled")}
            line = [self._python(peer) if peer else sys.executable, HERE / "tasks.py", *map(str, arguments)]
            done = subprocess.run(line, env=env, cwd=scratch, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{arguments} failed:\n{done.stderr[-3000:]}")
        return json.loads(done.stdout.splitlines()[-1])

    def markers(self) -> Iterator[str]:
        """Welch's t-test against scanpy's."""
        for n_cells in (3000, 100_000):
            ours = self._task("markers", "scllm", self.cells(n_cells))
            yield f"{n_cells:,} cells: {ours['seconds']:.2f} s, memory {ours['memory']:.0%} of the matrix"
            for peer in ("scanpy 1.11", "scanpy 1.12"):
                yield _ratio(
                    peer, self._task("markers", "scanpy", self.cells(n_cells), peer=peer)["seconds"], ours
                )

    def whole_call(self) -> Iterator[str]:
        """The no-LLM call in a fresh process, from the import to the labels."""
        for n_cells in (3000, 100_000):
            path = self.cells(n_cells, logged=False)
            ours = self._task("whole_call", "scllm", path, cold=True)
            yield f"{n_cells:,} cells: {ours['seconds']:.2f} s"
            peer = self._task("whole_call", "peer", path, peer="cellconsensus", cold=True)
            yield _ratio("cellconsensus", peer["seconds"], ours)

    def llm(self) -> Iterator[str]:
        """Labels with reasons from a slow server, each peer on the input that it takes."""
        with slow_server.serving() as url:
            # mllmcelltype's one request times out from about 23 clusters on.
            for n_clusters in (11, 20):
                inputs = {
                    "mllmcelltype": self._lists(n_clusters),
                    "cell-annotator": self.cells(3000, n_clusters=n_clusters),
                }
                self._task("whole_call", "scllm", inputs["cell-annotator"])
                for peer, path in inputs.items():
                    ours = self._task("with_llm", "scllm", url, path)
                    yield f"{n_clusters} clusters from {path.suffix[1:]}: {ours['seconds']:.2f} s"
                    theirs = self._task("with_llm", peer, url, path, peer=peer)
                    yield _ratio(peer, theirs["seconds"], ours)
                    yield f"  with imports: {ours['with_imports']:.1f} and {theirs['with_imports']:.1f} s"

    def local(self) -> Iterator[str]:
        """SmolLM2-135M on 16 chain-of-thought prompts, greedily."""
        for max_tokens in (64, 512):
            yield from self._local(max_tokens, 0)

    def sampled(self) -> Iterator[str]:
        """The same prompts with SOAR's sampling, where each side writes replies of its own."""
        yield from self._local(1024, 0.6)

    def _local(self, max_tokens: int, temperature: float) -> Iterator[str]:
        ours = self._task("local_model", self._lists(16), max_tokens, temperature)
        yield f"{_lengths(ours['lengths'])}: {ours['seconds']:.1f} s"
        yield _ratio(f"pipeline, one batch, {_lengths(ours['batch_lengths'])}", ours["batch"], ours)
        if ours["single"]:
            yield _ratio("pipeline, one at a time", ours["single"], ours)

    def small(self) -> Iterator[str]:
        """Marker lists, scoring and start-up."""
        for n_lists in (1000, 10_000):
            ours = self._task("lists", self._lists(n_lists))
            yield f"{n_lists:,} marker lists: {ours['seconds']:.2f} s, after {ours['load']:.2f} s of loading"
        ours = self._task("scoring", self.args.soar.resolve() if self.args.soar else "")
        yield f"scoring 1,130 answers: {ours['seconds']:.2f} s, after {ours['load']:.2f} s for WordNet"
        ours = self._task("importing")
        yield f"importing scllm.tl.annotate adds {ours['seconds']:.2f} s to scanpy's {ours['scanpy']:.2f} s"
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "scllm", "--help"], check=True, capture_output=True)
        yield f"scllm --help: {time.perf_counter() - start:.2f} s"

    def scale(self) -> Iterator[str]:
        """The command on counts on disk, at ten times the cells, genes and clusters."""
        usual = {"n_cells": 100_000, "n_genes": 20_000, "n_clusters": 30}
        for change in (
            {},
            {"n_cells": 1_000_000},
            {"n_genes": 200_000},
            {"n_clusters": 300},
            {"n_clusters": 1000},
        ):
            path = simulate.write_cells(self.folder / "scale.h5ad", **(usual | change), logged=False)
            ours = self._task("command", "annotate", path, "--out", "table.csv")
            yield f"{usual | change}: {ours['seconds']:.1f} s, {ours['gb']:.2f} GB"


def _lengths(tokens: list[int]) -> str:
    return f"replies of {min(tokens)} to {max(tokens)} tokens, {sum(tokens):,} in all"


def _ratio(peer: str, seconds: float, ours: dict) -> str:
    return f"  {peer}: {seconds:.2f} s, {seconds / ours['seconds']:.1f}× as long"


def main() -> None:
    """Run the chosen parts."""
    parts = [name for name in vars(Bench) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts, help=f"default: {' '.join(parts)}")
    parser.add_argument("--python312", default="python3.12", help="an interpreter for scanpy 1.12")
    parser.add_argument("--soar", type=Path, help="all.csv; by default downloaded once")
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        bench = Bench(Path(folder), args)
        for part in (getattr(bench, name) for name in args.parts):
            print(part.__doc__)
            for line in part():
                print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()
