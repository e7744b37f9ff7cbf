"""Measured and translated genes side by side."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from mudata import MuData

from scllm._utils.errors import listing
from scllm.scact.inputs import CHUNK, log_normalize, modality, read_counts
from scllm.scact.links import choose_genes

MAX_GENES = 50


def translation(
    mdata: MuData,
    genes: str | Sequence[str],
    *,
    rna: str = "rna",
    key: str = "rna_translated",
    basis: str = "umap",
    size: float | None = None,
    cmap: str = "viridis",
    ax: np.ndarray | None = None,
    show: bool | None = None,
) -> np.ndarray:
    """Show measured and translated genes side by side on an embedding.

    Both sides are log1p counts per 10,000. Each has its own colour bar, since a translation gives expected
    values, whose range is narrower than that of noisy measurements.

    Parameters
    ----------
    mdata
        The result of :func:`~scllm.tl.translate_atac`, with measured RNA.
    genes
        The genes to show, one per row.
    rna
        The modality of measured RNA.
    key
        The translated modality.
    basis
        The embedding, from the ATAC cells, the MuData or the RNA. Unpaired cells each use their own.
    size
        The area of a point. By default it shrinks with the number of cells.
    cmap
        The colour map.
    ax
        Axes to draw in, with a row for each gene and two columns.
    show
        Whether to show the figure; by default as scanpy does, unless `ax` is given.

    Returns
    -------
    The Axes, as genes × 2.
    """
    if not isinstance(mdata, MuData) or key not in mdata.mod:
        raise ValueError(f"There is no translated modality {key!r}. Run `scllm.tl.translate_atac` first.")
    names = [genes] if isinstance(genes, str) else list(dict.fromkeys(genes))
    if not 0 < len(names) <= MAX_GENES:
        raise ValueError(f"Choose between 1 and {MAX_GENES} genes, not {len(names)}.")
    measured, translated = modality(mdata, rna), mdata.mod[key]
    counts, var, _ = read_counts(measured)
    of_rna, of_translation = (
        np.concatenate([choose_genes(v, n) for n in names]) for v in (var, translated.var)
    )
    chunks = (
        translated.X[start : start + CHUNK][:, of_translation] for start in range(0, translated.n_obs, CHUNK)
    )
    values = (
        log_normalize(counts)[:, of_rna].toarray(),
        np.concatenate([chunk.toarray() if hasattr(chunk, "toarray") else chunk for chunk in chunks]),
    )
    places = _places(mdata, (measured, translated), basis)
    show = ax is None and sc.settings.autoshow if show is None else show
    if ax is None:
        ax = plt.subplots(len(names), 2, figsize=(8, 3.2 * len(names)), layout="constrained")[1]
    if np.size(ax) != 2 * len(names):
        raise ValueError(f"{len(names)} genes need {2 * len(names)} Axes, not {np.size(ax)}.")
    axes = np.reshape(ax, (len(names), 2))

    for (row, side), panel in np.ndenumerate(axes):
        colours = values[side][:, row]
        order = np.argsort(colours, kind="stable")
        points = panel.scatter(
            *places[side][order].T,
            c=colours[order],
            s=size or min(40, 40_000 / translated.n_obs),
            cmap=cmap,
            vmin=0,
            linewidths=0,
            rasterized=True,
        )
        panel.set_title(f"{names[row]}, {('measured', 'translated')[side]}", parse_math=False)
        panel.set_axis_off()
        panel.figure.colorbar(points, ax=panel, shrink=0.7)
    if show:
        plt.show()
    return axes


def _places(mdata: MuData, sides: tuple[AnnData, AnnData], basis: str) -> list[np.ndarray]:
    """Return each side's coordinates, from one embedding for both where barcodes are shared."""
    # An embedding may have been computed on the peaks after they were translated.
    peaks = [
        mod for mod in mdata.mod.values() if mod is not sides[0] and mod.obs_names.equals(sides[1].obs_names)
    ]
    embeddings = [
        pd.DataFrame(np.asarray(holder.obsm[name])[:, :2], index=holder.obs_names)
        for holder in (sides[1], *peaks, mdata, sides[0])
        for name in (f"X_{basis}", basis)
        if name in holder.obsm
    ]
    places = []
    for side in sides:
        placed = (embedding.reindex(side.obs_names).to_numpy(float) for embedding in embeddings)
        if (found := next((xy for xy in placed if np.isfinite(xy).all(axis=1).mean() > 0.5), None)) is None:
            raise ValueError(
                f"There is no {basis!r} embedding of cells such as {listing(side.obs_names, 2)}. Compute one "
                "with `sc.tl.umap`, or choose another `basis`."
            )
        places.append(found)
    return places
