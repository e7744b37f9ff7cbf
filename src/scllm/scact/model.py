"""The scACT model, as users see it."""

from collections.abc import Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from scllm._utils.errors import require, warn
from scllm._utils.files import StrPath
from scllm.scact.inputs import CHUNK, Accessibility, column, modality
from scllm.scact.links import Links, choose_genes
from scllm.scact.output import LATENT_KEY, check_room, fill, frame
from scllm.scact.peaks import match, parse_peaks
from scllm.scact.prepare import prepare
from scllm.scact.shortcut import FOLDS

if TYPE_CHECKING:
    from scllm.scact.fitted import Fitted


class ScACT:
    """Translate chromatin accessibility into gene expression.

    An RNA and an ATAC variational autoencoder are joined by translators in both directions, and aligned
    by paired or anchored cells and by adversarial and cycle-consistency losses.

    Parameters
    ----------
    n_latent
        The size of each latent space.
    n_hidden
        The width of the hidden layers.
    max_epochs
        The most epochs to train for.
    patience
        Stop after this many epochs without progress on held-out cells.
    accelerator
        Lightning's accelerator, such as `"cpu"` or `"gpu"`. `"auto"` is CUDA where present, else the CPU.
    devices
        How many devices to train on, or their numbers.
    strategy
        Lightning's strategy. Several devices use `"ddp_spawn"` by default.
    n_threads
        CPU threads for training. The steps are small, so more gain little, and are many times slower when
        other programs use the same cores.
    progress
        Show a progress bar while training.

    Examples
    --------
    >>> scllm.scact.ScACT().fit(reference).save("cortex.scact")
    >>> rna = scllm.scact.ScACT.load("cortex.scact").translate(atac)
    """

    def __init__(
        self,
        *,
        n_latent: int = 20,
        n_hidden: int = 128,
        max_epochs: int = 60,
        patience: int = 4,
        accelerator: str = "auto",
        devices: int | list[int] = 1,
        strategy: str | None = None,
        n_threads: int = 1,
        progress: bool = True,
    ) -> None:
        # Modules that import torch load after this check, so that a missing extra is named.
        require("atac", "torch", "lightning")
        from scllm.scact.training import Schedule

        sizes = {"n_latent": n_latent, "n_hidden": n_hidden, "max_epochs": max_epochs, "patience": patience}
        for name, value in (sizes | {"n_threads": n_threads}).items():
            if not isinstance(value, int | np.integer) or value < 1:
                raise ValueError(f"`{name}` must be a positive whole number, not {value!r}.")
        self._sizes = {name: int(value) for name, value in sizes.items()}
        self._schedule = Schedule(int(max_epochs), int(patience), accelerator, devices, strategy, progress)
        self._n_threads = int(n_threads)
        self._fitted: Fitted | None = None

    def __repr__(self) -> str:
        if (model := self._fitted) is None:
            return "ScACT (not trained)"
        return f"ScACT ({len(model.peaks):,} peaks to {len(model.genes):,} genes)"

    @property
    def is_trained(self) -> bool:
        """Whether the model has been fitted or loaded."""
        return self._fitted is not None

    @property
    def record(self) -> dict[str, Any]:
        """How the model was trained and, if there were pairs, its accuracy on held-out cells."""
        return deepcopy(self._trained.record)

    @property
    def _trained(self) -> "Fitted":
        if self._fitted is None:
            raise ValueError("This model is not trained. Call `fit`, or get a saved one with `ScACT.load`.")
        return self._fitted

    def fit(
        self,
        mdata: MuData,
        *,
        rna: str = "rna",
        atac: str = "atac",
        labels: str | tuple[str, str] | None = None,
        links: Links | None = None,
        genome: str | None = None,
        layer: str | None = None,
        rng: int | np.random.Generator | None = 0,
    ) -> Self:
        """Train from scratch on paired, partly paired or unpaired cells.

        Cells with the same name in both modalities are pairs. Where pairs are few or absent, the other
        cells are anchored by `labels` and by peak–gene links.

        Parameters
        ----------
        mdata
            RNA and peaks of the same tissue. It is not changed.
        rna
            The modality of RNA.
        atac
            The modality of peaks.
        labels
            A column of cell types in both modalities, or the RNA's and the ATAC's column.
        links
            Peak–gene links: a column of the peaks' `.var`, a GTF file, or a table of gene coordinates or
            of peaks and genes. By default, muon's peak annotation or a `.var` column such as `gene`.
        genome
            Link by the bundled coordinates of this build instead: `"hg38"` or `"mm39"`.
        layer
            The RNA layer to use. By default, counts are found in `.X`, `.layers["counts"]` or `.raw`, or
            are recovered from log-normalised values.
        rng
            A seed or generator. A seed repeats the result on the same CPU.

        Returns
        -------
        This model.
        """
        from scllm.scact.fitted import fit
        from scllm.scact.training import threads

        generator = np.random.default_rng(rng)
        n_latent, n_hidden = self._sizes["n_latent"], self._sizes["n_hidden"]
        with threads(self._n_threads):
            data = prepare(
                mdata, generator, rna=rna, atac=atac, labels=labels, links=links, genome=genome, layer=layer
            )
            data.record |= self._sizes | {"rng": int(rng) if isinstance(rng, int | np.integer) else None}
            seed = int(generator.integers(2**31))
            self._fitted = fit(data, self._schedule, n_latent=n_latent, n_hidden=n_hidden, seed=seed)
        return self

    def translate(
        self,
        data: AnnData | MuData,
        *,
        atac: str = "atac",
        genes: Sequence[str] | None = None,
        out: StrPath | None = None,
    ) -> AnnData:
        """Predict the expression of every ATAC cell, a chunk of cells at a time.

        Parameters
        ----------
        data
            Peaks, or a MuData that has them, in memory, backed or in dask. Peaks that differ from the
            model's are matched by overlap, so the genome build must be the same.
        atac
            The modality of peaks.
        genes
            Translate only these genes.
        out
            Write the result to this new `.h5ad` file instead of holding it in memory, and return it backed.

        Returns
        -------
        Expected log1p counts per 10,000, with the ATAC cells' `.obs` and embeddings, the latent space in
        `.obsm["X_scact"]`, `.var["residual_variance"]`, and the record of the run in `.uns["scact"]`.
        """
        model, cells = self._trained, modality(data, atac)
        chosen = choose_genes(model.genes, genes)
        check_room((cells.n_obs, len(chosen)), out)
        source = Accessibility(cells)
        mapping = match(source.peaks, model.peaks)
        encoded = []
        for block in source.chunks(mapping):
            folds = model.shortcut.folds(block)
            encoded.append((*model.encode(block, folds), np.diff(block.indptr), folds < FOLDS))
        latent, programs, depth, seen = map(np.concatenate, zip(*encoded, strict=True))
        if n_empty := int((depth == 0).sum()):
            warn(f"{n_empty} of {len(depth)} cells have no open peak in the model; their RNA is a guess.")
        record = {
            "method": "scact",
            "atac_matrix": source.name,
            "peak_overlap": len(np.unique(mapping.indices)) / len(model.peaks),
            "n_training_cells": int(seen.sum()),
            "training": model.record,
        }
        result = frame(data, atac, model.genes.iloc[chosen], record)
        result.obsm[LATENT_KEY] = latent
        blocks = (
            model.decode(programs[start : start + CHUNK], chosen) for start in range(0, len(depth), CHUNK)
        )
        return fill(result, blocks, out)

    def perturb(
        self,
        data: AnnData | MuData,
        peaks: str | Sequence[str],
        *,
        groupby: str | None = None,
        atac: str = "atac",
        genes: Sequence[str] | None = None,
        n_controls: int = 20,
        rng: int | np.random.Generator | None = 0,
    ) -> pd.DataFrame:
        """Close peaks in silico, and report how the translation changes.

        Effects pass through the latent space, so they show which cell state the peaks stand for. They do
        not prove that a peak regulates a gene.

        Parameters
        ----------
        data
            Peaks, or a MuData that has them.
        peaks
            Peaks or regions to close together, such as `"chr1:100-200"`.
        groupby
            Report each group of this `.obs` column, instead of all cells as one.
        atac
            The modality of peaks.
        genes
            Report only these genes.
        n_controls
            How many sets of other peaks, as often open as the chosen ones, to close for comparison.
        rng
            A seed or generator for drawing the controls.

        Returns
        -------
        One row per `group` and `gene`: the mean `change` in log-normalised expression, the controls'
        `control_mean` and `control_sd`, and the `z` score against them.
        """
        from scllm.scact.perturb import perturb

        model, cells = self._trained, modality(data, atac)
        names = pd.Index([peaks] if isinstance(peaks, str) else list(peaks))
        if names.empty or n_controls < 2:
            raise ValueError("Name at least one peak, and use at least two controls.")
        return perturb(
            model,
            Accessibility(cells),
            parse_peaks(names),
            groups=pd.Series("all", cells.obs_names) if groupby is None else column(data, atac, groupby),
            genes=choose_genes(model.genes, genes),
            n_controls=n_controls,
            rng=np.random.default_rng(rng),
        )

    def save(self, path: StrPath) -> None:
        """Write the model to one versioned file.

        Parameters
        ----------
        path
            The file, which is replaced if it exists.
        """
        from scllm.scact.storage import write

        write(self._trained, path)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a saved model. No code in the file is run.

        Parameters
        ----------
        path
            A file that :meth:`save` wrote.

        Returns
        -------
        The trained model.
        """
        model = cls()
        from scllm.scact.storage import read

        fitted = read(path)
        model = cls(**{name: fitted.record[name] for name in model._sizes})
        model._fitted = fitted
        return model
