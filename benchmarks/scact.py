"""Accuracy and speed of scACT.

python benchmarks/scact.py accuracy [--data FILE.h5mu] [--seeds 3] [--only paired]
python benchmarks/scact.py scale
"""

import argparse
import resource
import time
from collections.abc import Iterator

import mudata
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

import scllm
from scllm.bench.translation import Judge, Split, multiome, split

SETTINGS = ("paired", "unpaired", "weakened")


def variants(data: Split, only: list[str]) -> Iterator[tuple[str, Split, mudata.MuData, dict]]:
    """Yield each setting's name, the cells to judge by, those to train on, and options of `fit`."""
    rna, atac = data.training["rna"], data.training["atac"]
    rng = np.random.default_rng(0)
    order = rng.permutation(rna.n_obs)
    if "paired" in only:
        yield "paired", data, data.training, {}
    if "unpaired" in only:
        halves = multiome(rna[order[::2]].copy(), atac[order[1::2]].copy())
        yield "unpaired, links", data, halves, {}
        yield "unpaired, labels and links", data, halves, {"labels": "cell_type"}
        bare = AnnData(halves["atac"].X, obs=halves["atac"].obs, var=atac.var[[]])
        yield "unpaired, labels", data, multiome(halves["rna"], bare), {"labels": "cell_type"}
    if "weakened" in only:
        for n_cells, share in [(500, 1), (1500, 1), (4000, 0.4)]:
            rows = order[:n_cells]
            training = multiome(rna[rows].copy(), thin(atac[rows], share, rng))
            hidden = multiome(data.hidden["rna"], thin(data.hidden["atac"], share, rng))
            yield f"{n_cells} pairs, {share:.0%} of open peaks", Split(training, hidden), training, {}


def clocks() -> np.ndarray:
    """Return wall and CPU seconds, which differ when other programs are running."""
    return np.array([time.perf_counter(), time.process_time()])


def thin(atac: AnnData, share: float, rng: np.random.Generator) -> AnnData:
    """Keep a share of the open peaks."""
    atac = atac.copy()
    atac.X.data *= rng.random(atac.X.nnz) < share
    return atac


def accuracy(args: argparse.Namespace) -> None:
    """Print each setting's scores on hidden cells, with the baselines that use the same pairs."""
    mdata = mudata.read_h5mu(args.data) if args.data else scllm.datasets.mouse_cortex_multiome()
    for name, data, training, options in variants(split(mdata, args.groupby), args.only):
        judge = Judge(data)
        rows = judge.baselines() if training is data.training else {}
        for seed in range(args.seeds):
            start = clocks()
            model = scllm.scact.ScACT(progress=False).fit(training, rng=seed, **options)
            scores = judge.score_translation(model.translate(data.hidden))
            rows[f"scACT, seed {seed}"] = scores | dict(
                zip(("s", "CPU s"), (clocks() - start).round(), strict=True)
            )
            if name == "paired":
                result = scllm.bench.soar_multiome(mdata, args.groupby, tissue=args.tissue, model=model)
                rows[f"scACT, seed {seed}"]["same label"] = result.agreement
        print(f"\n{name}\n{pd.DataFrame(rows).T.round(3).to_string(na_rep='')}", flush=True)


def simulate(
    states: np.ndarray, n_features: int, density: float, rng: np.random.Generator
) -> sparse.csr_matrix:
    """Draw counts whose log rates are linear in the cells' states."""
    effects = rng.normal(0, 0.15, (states.shape[1], n_features)).astype(np.float32)
    base = rng.normal(0, 1, n_features).astype(np.float32)
    blocks = []
    for part in np.array_split(states, len(states) // 200 + 1):
        rates = np.exp(part @ effects + base + rng.normal(0, 0.3, (len(part), 1)))
        # At this spread of rates, about 0.88 of the draws fall on a feature that is still zero.
        blocks.append(sparse.csr_matrix(rng.poisson(rates * density / 0.88 / rates.mean()), dtype=np.float32))
    return sparse.vstack(blocks, format="csr")


def scale(args: argparse.Namespace) -> None:
    """Print the time and peak memory of `translate_atac` on simulated data."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(15, 10))
    states = (centres[rng.integers(15, size=args.cells)] + rng.normal(0, 0.4, (args.cells, 10))).astype(
        np.float32
    )
    rna, atac = (
        AnnData(simulate(states, args.genes, 0.1, rng)),
        AnnData(simulate(states, args.peaks, 0.05, rng)),
    )
    rna.var_names = [f"gene{i}" for i in range(args.genes)]
    atac.var_names = [f"chr{i % 22 + 1}:{i * 1000}-{i * 1000 + 500}" for i in range(args.peaks)]
    mdata = multiome(rna, atac)
    start = clocks()
    scllm.tl.translate_atac(mdata)
    seconds, record = clocks() - start, mdata["rna_translated"].uns["scact"]["training"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(
        f"{args.cells:,} cells, {args.peaks:,} peaks ({atac.X.nnz / args.cells / args.peaks:.1%} open), "
        f"{args.genes:,} genes: {seconds[0]:.0f} s ({seconds[1]:.0f} CPU s), {peak:.1f} GB with the input, "
        f"{record['n_epochs']} epochs, held-out r {record['held_out']['r']:.3f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("accuracy", help=accuracy.__doc__)
    command.add_argument("--data", help="a labelled multiome; by default the mouse cortex is downloaded")
    command.add_argument("--groupby", default="cell_type")
    command.add_argument("--tissue", default="brain")
    command.add_argument("--seeds", type=int, default=3)
    command.add_argument("--only", nargs="+", choices=SETTINGS, default=SETTINGS)
    command.set_defaults(run=accuracy)
    command = commands.add_parser("scale", help=scale.__doc__)
    command.add_argument("--cells", type=int, default=10_000)
    command.add_argument("--peaks", type=int, default=100_000)
    command.add_argument("--genes", type=int, default=20_000)
    command.set_defaults(run=scale)
    arguments = parser.parse_args()
    arguments.run(arguments)
