"""A trained model: how it comes about, and what it predicts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_array
from sklearn.utils.extmath import randomized_svd

from scllm._utils.errors import warn
from scllm.scact.batches import Batches, as_peaks
from scllm.scact.blend import PAIRS_PER_AXIS, best_share, regress
from scllm.scact.inputs import CHUNK, variance
from scllm.scact.links import name_columns
from scllm.scact.networks import Network, Shape
from scllm.scact.prepare import FEW_CELLS, Material
from scllm.scact.quality import correlation, most_variable
from scllm.scact.shortcut import Shortcut, inverse_frequency, tfidf
from scllm.scact.training import Schedule, train

N_SHORTCUT_PROGRAMS = 32
N_AXES, N_FAVOURED_AXES = 50, 20
MAX_LSI_CELLS = 20_000
NO_SIGNAL = 0.03


@dataclass
class Fitted:
    """All that translation needs."""

    peaks: pd.DataFrame
    genes: pd.DataFrame
    gene_means: np.ndarray
    loadings: np.ndarray
    """A row for each of the network's programs, then one for each of the `axes`."""
    axes: np.ndarray
    """Peaks × the LSI axes that are blended in, which may be none."""
    shortcut: Shortcut
    shape: Shape
    network: Network
    record: dict[str, Any]

    @torch.no_grad()
    def encode(self, peaks: csr_array, folds: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the latent position and the expression programs of binary rows."""
        folds = self.shortcut.folds(peaks) if folds is None else folds
        latent, programs = self.network(as_peaks(peaks, folds, self.shortcut, self.shape.blocks))
        return latent.numpy(), np.hstack([programs.numpy(), self.shortcut.weigh(peaks) @ self.axes])

    def decode(self, programs: np.ndarray, genes: np.ndarray) -> np.ndarray:
        """Return the log-normalised expression of some genes."""
        return np.maximum(programs @ self.loadings[:, genes] + self.gene_means[genes], 0)


def fit(data: Material, schedule: Schedule, *, n_latent: int, n_hidden: int, seed: int) -> Fitted:
    """Train, and judge the result on the held-out cells."""
    guided, cells = data.guided, np.flatnonzero(~data.held_out)
    idf, axes = _lsi(data.open_peaks[cells[:: len(cells) // MAX_LSI_CELLS + 1]])
    targets = data.targets[guided, :N_SHORTCUT_PROGRAMS]
    shortcut = Shortcut.fit(data.open_peaks[guided], targets, idf, axes[:N_FAVOURED_AXES])
    shape = Shape(
        blocks=np.bincount(data.peaks["block"]).tolist(),
        n_genes=len(data.genes),
        n_input_genes=len(data.programs.genes),
        n_programs=len(data.programs.loadings),
        n_summary=shortcut.weights.shape[2] + 1,
        n_latent=n_latent,
        n_hidden=n_hidden,
    )
    network, history = train(shape, Batches(data, shortcut, shape.blocks), schedule, seed)
    record = data.record | {"n_epochs": len(history), "held_out_error": history}
    model = Fitted(
        peaks=data.peaks,
        genes=name_columns(data.genes),
        gene_means=data.programs.means,
        loadings=data.programs.loadings,
        axes=axes[:0].T,
        shortcut=shortcut,
        shape=shape,
        network=network,
        record=record,
    )
    _blend(model, data, axes)
    _assess(model, data)
    if len(data.guided) < FEW_CELLS:
        warn(f"scACT learnt from only {len(data.guided)} cells. It needs about a thousand to be of use.")
    return model


def _lsi(peaks: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return the peaks' IDF weights, and the main axes of their TF-IDF values."""
    idf = inverse_frequency(peaks)
    return idf, randomized_svd(tfidf(peaks, idf), N_AXES, n_iter=5, random_state=0)[2]


def _programs(model: Fitted, data: Material, cells: np.ndarray) -> np.ndarray:
    parts = np.split(cells, range(CHUNK, len(cells), CHUNK))
    return np.concatenate([model.encode(data.open_peaks[part])[1] for part in parts])


def _blend(model: Fitted, data: Material, axes: np.ndarray) -> None:
    """Mix in the regression on LSI, as far as it improves the held-out pairs."""
    known, held = (np.flatnonzero(data.paired & rows) for rows in (~data.held_out, data.held_out))
    model.record["linear_share"] = 0.0
    if not len(held):
        return
    axes, genes = (
        np.ascontiguousarray(axes[: len(known) // PAIRS_PER_AXIS].T),
        most_variable(data.expression, 500),
    )
    lsi, new = (model.shortcut.weigh(data.open_peaks[cells]) @ axes for cells in (known, held))
    slopes, intercepts = regress(lsi, data.expression[data.partners[known, 0]], genes)
    share = model.record["linear_share"] = best_share(
        model.decode(_programs(model, data, held), genes),
        new @ slopes[:, genes] + intercepts[genes],
        data.expression[data.partners[held, 0]][:, genes].toarray(),
    )
    if share:
        model.axes, model.loadings = axes, np.vstack([(1 - share) * model.loadings, share * slopes])
        model.gene_means = (1 - share) * model.gene_means + share * intercepts


def _assess(model: Fitted, data: Material) -> None:
    """Add each gene's residual variance and, where pairs were held out, the accuracy on them."""
    gene_sets = np.array_split(np.arange(len(model.genes)), len(model.genes) // CHUNK + 1)
    sample = _programs(model, data, data.guided[:: len(data.guided) // 5000 + 1])
    decoded = np.concatenate([model.decode(sample, genes).var(axis=0) for genes in gene_sets])
    measured = variance(data.expression)
    # No translation explains all of a gene's counting noise, whatever the sampled variances say.
    model.genes["residual_variance"] = np.maximum(measured - decoded, measured / 20).astype(np.float32)

    if not len(cells := np.flatnonzero(data.held_out & data.paired)):
        return
    held_out, truth = _programs(model, data, cells), data.expression[data.partners[cells, 0]]
    r = np.concatenate([correlation(model.decode(held_out, g), truth[:, g].toarray()) for g in gene_sets])
    model.genes["held_out_r"] = r.astype(np.float32)
    scored = r[most_variable(data.expression)]
    model.record["held_out"] = {"n_cells": len(cells), "n_genes": len(scored), "r": float(scored.mean())}
    if scored.mean() < NO_SIGNAL:
        warn(
            f"The translation does not predict the RNA of held-out cells (r = {scored.mean():.3f}). If equal "
            "barcodes are different cells, rename those of one modality and train on them as unpaired."
        )
