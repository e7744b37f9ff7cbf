"""Turn a MuData into training material: who is paired with whom, and which cells are held out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy.sparse import csr_array
from sklearn.utils.extmath import randomized_svd

from scllm._utils.errors import listing, warn
from scllm.scact.anchors import N_PARTNERS, anchor
from scllm.scact.inputs import Accessibility, column, log_normalize, modality, read_counts
from scllm.scact.links import HOW_TO_LINK, Links, find_links, link_matrix
from scllm.scact.peaks import arrange, match
from scllm.scact.quality import most_variable

MIN_CELLS = 50
# With fewer pairs than this, anchored cells add more than their errors take away.
ENOUGH_PAIRS = 1000
MAX_HELD_OUT = 2000
N_INPUT_GENES = 3000
N_PROGRAMS = 48


@dataclass
class Material:
    """What training reads."""

    peaks: pd.DataFrame
    genes: pd.DataFrame
    open_peaks: csr_array
    counts: csr_array
    expression: csr_array
    input_genes: np.ndarray
    gene_means: np.ndarray
    loadings: np.ndarray
    programs: np.ndarray
    """The principal components of each RNA cell, scaled to a total variance of 1."""
    targets: np.ndarray
    """The programs that each ATAC cell should translate to."""
    partners: np.ndarray
    """Rows of RNA cells that stand for each ATAC cell, or -1."""
    emphasis: np.ndarray
    """How often to draw each ATAC cell, relative to the others."""
    paired: np.ndarray
    held_out: np.ndarray
    rna_held_out: np.ndarray
    record: dict[str, Any]

    @property
    def guided(self) -> np.ndarray:
        """The ATAC cells whose targets are trained on."""
        return np.flatnonzero((self.partners[:, 0] >= 0) & ~self.held_out)


def require_rna(data: AnnData | MuData, rna: str, atac: str) -> AnnData:
    """Return the RNA to train on, or say what to do without it."""
    modality(data, atac)
    if not isinstance(data, MuData) or rna not in data.mod or rna == atac:
        raise ValueError(
            f"There is no RNA modality {rna!r} to learn from, and scllm ships no pretrained weights. Provide "
            "a MuData with RNA of the same tissue (paired or not; name it with `rna=`), or pass as `model=` "
            "a ScACT trained on a reference, or use the baseline `model='gene_activity'`."
        )
    return modality(data, rna)


def prepare(
    mdata: MuData,
    rng: np.random.Generator,
    *,
    rna: str,
    atac: str,
    labels: str | tuple[str, str] | None,
    links: Links | None,
    genome: str | None,
    layer: str | None,
) -> Material:
    """Pair cells by barcode, and anchor the others where pairs are too few."""
    measured, cells = require_rna(mdata, rna, atac), modality(mdata, atac)
    for name in (rna, atac):
        if not (names := modality(mdata, name).obs_names).is_unique:
            raise ValueError(
                f"Barcodes repeat in {name!r} ({listing(names[names.duplicated()], 3)}), so cells cannot be "
                "paired. Add each cell's sample to its name."
            )
    source = Accessibility(cells)
    counts, genes, found_in = read_counts(measured, layer)
    peaks = arrange(source.peaks)
    mapping = match(source.peaks, peaks)
    open_peaks = source.load(mapping)
    expressed = np.diff(counts.indptr) > 0
    counts, usable = counts[expressed], np.diff(open_peaks.indptr) > 0
    partner = measured.obs_names[expressed].get_indexer(cells.obs_names)
    paired = usable & (partner >= 0)
    if min(usable.sum(), expressed.sum()) < MIN_CELLS:
        raise ValueError(
            f"Training needs at least {MIN_CELLS} cells with counts in each modality, and does well with "
            f"thousands. There are {usable.sum()} ATAC and {expressed.sum()} RNA cells."
        )

    codes = _label_codes(mdata, rna, atac, labels, expressed)
    effects, anchored = None, np.zeros_like(paired)
    wants_anchors = paired.sum() < max(MIN_CELLS, min(ENOUGH_PAIRS, usable.sum() / 2, expressed.sum() / 2))
    if wants_anchors or links is not None or genome is not None:
        table = find_links(source, links, genome)
        effects = None if table is None else mapping.T @ link_matrix(table, len(source.peaks), genes)
    if wants_anchors:
        anchored = usable & ~paired & ((codes[0] >= 0) | ((codes[0] == -1) & (effects is not None)))
    if (paired | anchored).sum() < MIN_CELLS:
        raise ValueError(
            f"Only {paired.sum()} cells share a barcode between {rna!r} ({listing(measured.obs_names, 1)}) "
            f"and {atac!r} ({listing(cells.obs_names, 1)}). To train on unpaired cells, name a column of cell "
            f"types in both with `labels=`, or link peaks to genes: {HOW_TO_LINK}."
        )

    pool = np.flatnonzero(paired if paired.sum() >= 2 * MIN_CELLS or not anchored.any() else anchored)
    held_out = np.zeros_like(paired)
    held_out[rng.choice(pool, min(max(len(pool) // 10, 15), MAX_HELD_OUT), replace=False)] = True
    rna_held_out = np.isin(np.arange(counts.shape[0]), partner[held_out & paired])
    training = np.flatnonzero(~rna_held_out)
    expression = log_normalize(counts)
    input_genes, gene_means, loadings, programs = _programs(expression, training, rng)

    targets = programs[partner]
    partners = np.repeat(np.where(paired, partner, -1)[:, None], N_PARTNERS, axis=1)
    if anchored.any():
        targets[anchored], drawn = anchor(
            open_peaks[anchored],
            programs[training],
            rng,
            effects=None if effects is None else effects[:, input_genes],
            loadings=loadings[:, input_genes],
            labels=(codes[0][anchored], codes[1][training]),
        )
        partners[anchored] = training[drawn]
    labelled, emphasis = anchored & (codes[0] >= 0), np.ones(len(paired))
    if labelled.any():
        # Rare types are drawn more often than their share, or they would blur into their neighbours.
        rarity = np.bincount(codes[0][labelled])[codes[0][labelled]] ** -0.35
        emphasis[labelled] = rarity / rarity.mean()
    used = {"pairs": paired.any(), "labels": labelled.any()}
    used["links"] = anchored.any() and effects is not None
    record = {
        "aligned_by": ", ".join(name for name, in_use in used.items() if in_use),
        "n_atac_cells": int(usable.sum()),
        "n_rna_cells": int(expressed.sum()),
        "n_pairs": int(paired.sum()),
        "n_anchored": int(anchored.sum()),
        "rna_matrix": found_in,
        "atac_matrix": source.name,
    }
    return Material(
        peaks=peaks,
        genes=genes,
        open_peaks=open_peaks,
        counts=counts,
        expression=expression,
        input_genes=input_genes,
        gene_means=gene_means,
        loadings=loadings,
        programs=programs,
        targets=targets,
        partners=partners,
        emphasis=emphasis,
        paired=paired,
        held_out=held_out,
        rna_held_out=rna_held_out,
        record=record,
    )


def _label_codes(
    mdata: MuData, rna: str, atac: str, labels: str | tuple[str, str] | None, expressed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Number the labels of ATAC and RNA cells: -1 is no label, and -2 one that no RNA cell has."""
    if labels is None:
        return np.full(mdata.mod[atac].n_obs, -1), np.full(expressed.sum(), -1)
    keys = (labels, labels) if isinstance(labels, str) else labels
    of_rna, of_atac = column(mdata, rna, keys[0])[expressed], column(mdata, atac, keys[1])
    rna_codes, names = pd.factorize(of_rna.str.strip().str.casefold(), sort=True)
    atac_codes = names.get_indexer(of_atac.str.strip().str.casefold())
    if len(np.unique(atac_codes[atac_codes >= 0])) < 2:
        raise ValueError(
            f"The modalities share fewer than two labels: {rna!r} has {listing(of_rna.dropna().unique(), 5)} "
            f"and {atac!r} has {listing(of_atac.dropna().unique(), 5)}."
        )
    if (alone := (atac_codes < 0) & of_atac.notna().to_numpy()).any():
        warn(
            f"No RNA cell is labelled {listing(of_atac[alone].unique())}, so those ATAC cells anchor nothing "
            "and will be translated into the most similar types that the RNA has."
        )
    return np.where(alone, -2, atac_codes), rna_codes


def _programs(
    expression: csr_array, training: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the variable genes, all genes' means and loadings, and all cells' principal components."""
    sample = expression[np.sort(rng.permutation(training)[:20_000])]
    genes, means = most_variable(sample, N_INPUT_GENES), sample.mean(axis=0)
    centred = sample[:, genes].toarray() - means[genes]
    _, strength, axes = randomized_svd(centred, N_PROGRAMS, random_state=rng.integers(2**31))
    if strength[0] < 1e-3:
        raise ValueError("All RNA cells have the same expression, so there is nothing to learn.")
    axes = axes[strength > 1e-4 * strength[0]].T
    scores = centred @ axes
    scale = np.sqrt(scores.var(axis=0).sum())
    loadings = (sample.T @ np.linalg.pinv(scores / scale).T).T
    return genes, means, loadings, (expression[:, genes] @ axes - means[genes] @ axes) / scale
