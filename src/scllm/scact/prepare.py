"""Turn a MuData into training material: who is paired with whom, and which cells are held out."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy.sparse import csr_array

from scllm._utils.errors import listing, warn
from scllm.scact.anchors import N_PARTNERS, anchor, links_hold
from scllm.scact.inputs import Accessibility, column, log_normalize, modality, read_counts
from scllm.scact.links import HOW_TO_LINK, Links, find_links, link_matrix
from scllm.scact.peaks import arrange, match
from scllm.scact.programs import Programs, find_programs

MIN_CELLS = 50
FEW_CELLS = 300
# With fewer pairs than this, anchored cells add more than their errors take away.
ENOUGH_PAIRS = 1000
MAX_HELD_OUT = 2000


@dataclass
class Material:
    """What training reads."""

    peaks: pd.DataFrame
    genes: pd.DataFrame
    open_peaks: csr_array
    counts: csr_array
    expression: csr_array
    programs: Programs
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
    few_pairs = paired.sum() < max(MIN_CELLS, min(ENOUGH_PAIRS, usable.sum() / 2, expressed.sum() / 2))
    held_out = _hold_out(paired & (paired.sum() >= MIN_CELLS), 0.2 if few_pairs else 0.1, rng)
    rna_held_out = np.isin(np.arange(counts.shape[0]), partner[held_out])
    training = np.flatnonzero(~rna_held_out)
    expression = log_normalize(counts)
    programs = find_programs(expression, training, rng)
    loadings = programs.loadings[:, programs.genes] / programs.spreads

    effects, named = None, links is not None or genome is not None
    # Links that merely came with the object may be of no use, which matters only if nothing else anchors.
    optional = not named and (labels is not None or paired.sum() >= MIN_CELLS)
    with suppress(ValueError) if optional else nullcontext():
        if (few_pairs or named) and (table := find_links(source, links, genome)) is not None:
            linked = mapping.T @ link_matrix(table, len(source.peaks), genes)[:, programs.genes]
            if few_pairs and usable.sum() >= FEW_CELLS and not links_hold(open_peaks, linked, loadings, rng):
                raise ValueError(
                    "The linked peaks follow their genes no better than shuffled ones. Check that the links "
                    "are for this genome build and that both modalities are of one tissue, or anchor the "
                    "cells with `labels=` alone."
                )
            effects = linked
    anchored = few_pairs & usable & ~paired & ((codes[0] >= 0) | ((codes[0] == -1) & (effects is not None)))
    if (paired | anchored).sum() < MIN_CELLS:
        raise ValueError(
            f"Only {paired.sum()} cells share a barcode between {rna!r} ({listing(measured.obs_names, 1)}) "
            f"and {atac!r} ({listing(cells.obs_names, 1)}). To train on unpaired cells, name a column "
            f"of cell types in both with `labels=`, or link peaks to genes: {HOW_TO_LINK}."
        )
    if paired.sum() < MIN_CELLS:
        held_out = _hold_out(anchored, 0.1, rng)

    targets = programs.scores[partner]
    partners = np.repeat(np.where(paired, partner, -1)[:, None], N_PARTNERS, axis=1)
    if anchored.any():
        targets[anchored], drawn = anchor(
            open_peaks[anchored],
            programs.scores[training],
            rng,
            effects=effects,
            loadings=loadings,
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
        programs=programs,
        targets=targets,
        partners=partners,
        emphasis=emphasis,
        paired=paired,
        held_out=held_out,
        rna_held_out=rna_held_out,
        record=record,
    )


def _hold_out(eligible: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    cells = rng.permutation(np.flatnonzero(eligible))
    return np.isin(np.arange(len(eligible)), cells[: int(np.clip(share * len(cells), 15, MAX_HELD_OUT))])


def _label_codes(
    mdata: MuData, rna: str, atac: str, labels: str | tuple[str, str] | None, expressed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return label codes for ATAC and RNA cells: -1 is no label, and -2 one that no RNA cell has."""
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
