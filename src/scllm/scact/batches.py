"""Minibatches from sparse matrices. Only sampled genes and peaks are ever made dense."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from scllm.scact.inputs import CHUNK
from scllm.scact.networks import Peaks
from scllm.scact.prepare import Material
from scllm.scact.shortcut import Shortcut

# Of each modality: cells matched with the other, then cells drawn from all.
N_GUIDED, N_FREE = 192, 64
N_SAMPLED_GENES = 256
N_SAMPLED_PEAKS = 1024
THINNED_SHARE = 0.25


class Batch(NamedTuple):
    """One training step. The first `N_GUIDED` cells of the two modalities correspond."""

    peaks: Peaks
    targets: Tensor
    sampled_peaks: Tensor
    is_open: Tensor
    base_logit: Tensor
    peak_weights: Tensor
    expression: Tensor
    programs: Tensor
    sampled_genes: Tensor
    counts: Tensor
    log_expected: Tensor


def as_peaks(peaks: csr_array, folds: np.ndarray, shortcut: Shortcut, blocks: list[int]) -> Peaks:
    """Convert binary rows, whose columns are sorted by block, for the ATAC encoder."""
    x, summary = shortcut.encode(peaks, folds)
    edges = np.cumsum([0, *blocks[:-1]])
    bounds = zip(x.indptr[:-1], x.indptr[1:], strict=True)
    offsets = np.concatenate([start + np.searchsorted(x.indices[start:end], edges) for start, end in bounds])
    return Peaks(*map(torch.from_numpy, (x.indices.astype(np.int64), x.data, offsets, summary)))


class Batches:
    """Draws training batches, and lists the held-out ones."""

    def __init__(self, material: Material, shortcut: Shortcut, blocks: list[int]) -> None:
        self.material, self.shortcut, self.blocks = material, shortcut, blocks
        self.folds = shortcut.folds(material.open_peaks)
        self.guided = material.guided
        self.atac_cells = np.flatnonzero(~material.held_out & (np.diff(material.open_peaks.indptr) > 0))
        self.rna_cells = np.flatnonzero(~material.rna_held_out)
        self.inputs = material.expression[:, material.programs.genes]
        self.libraries = material.counts.sum(axis=1)
        totals = material.counts[self.rna_cells].sum(axis=0) + 1
        self.gene_shares = totals / totals.sum()
        n_open = np.bincount(material.open_peaks[self.atac_cells].indices, minlength=sum(blocks))
        self.peak_logits = np.log((n_open + 1) / (len(self.atac_cells) - n_open + 1))

    def held_out(self) -> list[tuple[Peaks, Tensor]]:
        """Return the held-out cells with their targets."""
        cells, data = np.flatnonzero(self.material.held_out), self.material
        return [
            (
                as_peaks(data.open_peaks[rows], self.folds[rows], self.shortcut, self.blocks),
                _real(data.targets[rows]),
            )
            for rows in np.split(cells, range(CHUNK, len(cells), CHUNK))
        ]

    def stream(self, rng: np.random.Generator) -> Iterator[Batch]:
        """Yield batches without end."""
        data, sizes = self.material, np.array(self.blocks)[:, None]
        chances = data.emphasis[self.guided] / data.emphasis[self.guided].sum()
        while True:
            guided = rng.choice(self.guided, N_GUIDED, p=chances)
            partners = data.partners[guided, rng.integers(data.partners.shape[1], size=N_GUIDED)]
            atac = np.concatenate([guided, rng.choice(self.atac_cells, N_FREE)])
            rna = np.concatenate([partners, rng.choice(self.rna_cells, N_FREE)])
            open_peaks = _thin(data.open_peaks[atac], rng)
            peaks = (
                sizes.cumsum()[:, None]
                - sizes
                + rng.integers(sizes, size=(len(sizes), N_SAMPLED_PEAKS // len(sizes)))
            )
            genes = rng.integers(len(self.gene_shares), size=N_SAMPLED_GENES)
            yield Batch(
                peaks=as_peaks(open_peaks, self.folds[atac], self.shortcut, self.blocks),
                targets=_real(data.targets[guided]),
                sampled_peaks=torch.from_numpy(peaks),
                is_open=_real(open_peaks[:, peaks.ravel()].toarray()).view(-1, *peaks.shape),
                base_logit=_real(self.peak_logits[peaks]),
                peak_weights=_real(sizes / peaks.shape[1]),
                expression=_real(self.inputs[rna].toarray() - data.programs.means[data.programs.genes]),
                programs=_real(data.programs.scores[rna]),
                sampled_genes=torch.from_numpy(genes),
                counts=_real(data.counts[rna][:, genes].toarray()),
                log_expected=_real(np.log(self.libraries[rna])[:, None] + np.log(self.gene_shares[genes])),
            )


def _real(values: np.ndarray) -> Tensor:
    return torch.as_tensor(values, dtype=torch.float32)


def _thin(peaks: csr_array, rng: np.random.Generator) -> csr_array:
    """Make some cells shallower, which regularises and prepares for data with fewer shared peaks."""
    n_cells = peaks.shape[0]
    kept = np.where(rng.random(n_cells) < THINNED_SHARE, rng.uniform(0.4, 1, n_cells), 1).astype(np.float32)
    peaks.data *= rng.random(peaks.nnz, np.float32) < np.repeat(kept, np.diff(peaks.indptr))
    peaks.eliminate_zeros()
    return peaks
