"""A trained model: how it comes about, and what it predicts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_array

from scllm._utils.errors import warn
from scllm.scact.batches import Batches, as_peaks
from scllm.scact.inputs import CHUNK, variance
from scllm.scact.links import name_columns
from scllm.scact.networks import Network, Shape
from scllm.scact.prepare import Material
from scllm.scact.quality import correlation, most_variable
from scllm.scact.shortcut import Shortcut
from scllm.scact.training import Schedule, train

N_SHORTCUT_PROGRAMS = 32
FEW_CELLS = 300
NO_SIGNAL = 0.03


@dataclass
class Fitted:
    """All that translation needs."""

    peaks: pd.DataFrame
    genes: pd.DataFrame
    gene_means: np.ndarray
    loadings: np.ndarray
    shortcut: Shortcut
    shape: Shape
    network: Network
    record: dict[str, Any]

    @torch.no_grad()
    def encode(self, peaks: csr_array, folds: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the latent position and the expression programs of binary rows."""
        folds = self.shortcut.folds(peaks) if folds is None else folds
        latent, programs = self.network(as_peaks(peaks, folds, self.shortcut, self.shape.blocks))
        return latent.numpy(), programs.numpy()

    def decode(self, programs: np.ndarray, genes: np.ndarray) -> np.ndarray:
        """Return the log-normalised expression of some genes."""
        return np.maximum(programs @ self.loadings[:, genes] + self.gene_means[genes], 0)


def fit(data: Material, schedule: Schedule, *, n_latent: int, n_hidden: int, seed: int) -> Fitted:
    """Train, and judge the result on the held-out cells."""
    guided, others = data.guided, np.flatnonzero(~data.held_out)
    others = others[:: len(others) // max(20_000, 3 * len(guided)) + 1]
    shortcut = Shortcut.fit(
        data.open_peaks[guided], data.targets[guided, :N_SHORTCUT_PROGRAMS], data.open_peaks[others]
    )
    shape = Shape(
        blocks=np.bincount(data.peaks["block"]).tolist(),
        n_genes=len(data.genes),
        n_input_genes=len(data.input_genes),
        n_programs=len(data.loadings),
        n_summary=shortcut.weights.shape[2] + 1,
        n_latent=n_latent,
        n_hidden=n_hidden,
    )
    network, history = train(shape, Batches(data, shortcut, shape.blocks), schedule, seed)
    record = data.record | {"n_epochs": len(history), "held_out_error": history}
    genes = name_columns(data.genes)
    model = Fitted(data.peaks, genes, data.gene_means, data.loadings, shortcut, shape, network, record)
    _assess(model, data)
    if len(data.guided) < FEW_CELLS:
        warn(f"scACT learnt from only {len(data.guided)} cells. It needs about a thousand to be of use.")
    return model


def _assess(model: Fitted, data: Material) -> None:
    """Add each gene's residual variance and, where pairs were held out, the accuracy on them."""

    def programs(cells: np.ndarray) -> np.ndarray:
        parts = np.split(cells, range(CHUNK, len(cells), CHUNK))
        return np.concatenate([model.encode(data.open_peaks[part])[1] for part in parts])

    gene_sets = np.array_split(np.arange(len(model.genes)), len(model.genes) // CHUNK + 1)
    sample = programs(data.guided[:: len(data.guided) // 5000 + 1])
    decoded = np.concatenate([model.decode(sample, genes).var(axis=0) for genes in gene_sets])
    measured = variance(data.expression)
    # No translation explains all of a gene's counting noise, whatever the sampled variances say.
    model.genes["residual_variance"] = np.maximum(measured - decoded, measured / 20).astype(np.float32)

    if not len(cells := np.flatnonzero(data.held_out & data.paired)):
        return
    held_out, truth = programs(cells), data.expression[data.partners[cells, 0]]
    r = np.concatenate([correlation(model.decode(held_out, g), truth[:, g].toarray()) for g in gene_sets])
    model.genes["held_out_r"] = r.astype(np.float32)
    scored = r[most_variable(data.expression)]
    model.record["held_out"] = {"n_cells": len(cells), "n_genes": len(scored), "r": float(scored.mean())}
    if scored.mean() < NO_SIGNAL:
        warn(
            f"The translation does not predict the RNA of held-out cells (r = {scored.mean():.3f}). If equal "
            "barcodes are different cells, rename those of one modality and train on them as unpaired."
        )
