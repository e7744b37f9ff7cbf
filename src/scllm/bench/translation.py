"""How well ATAC translates into RNA on cells that were not trained on, beside simple baselines."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy.sparse import csr_matrix
from sklearn.decomposition import TruncatedSVD
from sklearn.linear_model import RidgeCV
from sklearn.neighbors import KNeighborsRegressor

from scllm.scact.activity import gene_activity
from scllm.scact.inputs import Accessibility, column, log_normalize, modality, read_counts
from scllm.scact.links import Links, find_links, link_matrix
from scllm.scact.prepare import MIN_CELLS, require_rna
from scllm.scact.quality import correlation, most_variable
from scllm.scact.shortcut import inverse_frequency, tfidf

HIDE_EVERY = 5
N_NEIGHBOURS = 50


class Split(NamedTuple):
    """A multiome in two parts. Each has the modalities `rna` and `atac`, and labels in `cell_type`."""

    training: MuData
    hidden: MuData


def multiome(rna: AnnData, atac: AnnData) -> MuData:
    """Join two modalities."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "From 0.4", FutureWarning)
        return MuData({"rna": rna, "atac": atac})


def split(mdata: MuData, groupby: str, *, rna: str = "rna", atac: str = "atac") -> Split:
    """Set every fifth paired cell aside, in both modalities."""
    measured, peaks = require_rna(mdata, rna, atac), modality(mdata, atac)
    if not (measured.obs_names.is_unique and peaks.obs_names.is_unique):
        raise ValueError("Barcodes repeat, so cells cannot be paired. Add each cell's sample to its name.")
    cells = measured.obs_names[measured.obs_names.isin(peaks.obs_names)]
    if len(cells) < 2 * MIN_CELLS:
        raise ValueError(
            f"The benchmark needs {2 * MIN_CELLS} cells with RNA and ATAC, and has {len(cells)}."
        )
    owner, _, key = groupby.partition(":")
    if not (key and owner in (rna, atac)):
        owner, key = (atac if groupby in peaks.obs and groupby not in measured.obs else rna), groupby
    obs = column(mdata, owner, key)[cells].astype("category").to_frame("cell_type")

    counts, source = read_counts(measured), Accessibility(peaks)
    expressed = csr_matrix(counts.matrix[measured.obs_names.get_indexer(cells)])
    accessible = csr_matrix(source.load()[peaks.obs_names.get_indexer(cells)])
    uns = {} if source.annotation is None else {"atac": {"peak_annotation": source.annotation}}
    hidden = np.arange(len(cells)) % HIDE_EVERY == 0
    parts = (
        multiome(
            AnnData(expressed[rows], obs=obs[rows].copy(), var=counts.var.copy()),
            AnnData(accessible[rows], obs=obs[rows].copy(), var=source.var.copy(), uns=uns),
        )
        for rows in (~hidden, hidden)
    )
    return Split(*parts)


class Judge:
    """Scores predictions for the hidden cells, on the genes that vary most in training."""

    def __init__(self, data: Split, min_cells: int = 20) -> None:
        self.data = data
        known, truth = (log_normalize(read_counts(part["rna"]).matrix) for part in data)
        self.columns = most_variable(known)
        self.known, self.truth = known[:, self.columns].toarray(), truth[:, self.columns].toarray()
        self.labels = data.hidden["rna"].obs["cell_type"].astype(object).to_numpy()
        sizes = pd.Series(self.labels).value_counts()
        self.types = sizes.index[sizes >= min_cells].to_list()

    def score(self, predicted: np.ndarray) -> dict[str, float]:
        """Return the mean per-gene r across `cells` and across the means of `types`, and the `rmse`."""
        means = [
            [x[self.labels == name].mean(axis=0, dtype=float) for name in self.types]
            for x in (predicted, self.truth)
        ]
        return {
            "cells": correlation(predicted, self.truth).mean(),
            # Any two points lie on a line.
            "types": correlation(*map(np.array, means)).mean() if len(self.types) > 2 else np.nan,
            "rmse": np.sqrt(np.square(predicted - self.truth).mean(dtype=float)),
        }

    def score_translation(self, translated: AnnData) -> dict[str, float]:
        """Score a translation whose genes may differ from the measured ones. A gene it lacks is 0."""
        genes = self.data.hidden["rna"].var
        if translated.var_names.equals(genes.index):
            values = translated.X[:, self.columns]
            return self.score(values.toarray() if hasattr(values, "toarray") else values)
        names = pd.DataFrame({"peak": range(translated.n_vars), "symbol": translated.var_names, "id": ""})
        values = translated.X @ link_matrix(names, translated.n_vars, genes)[:, self.columns]
        return self.score(values.toarray() if hasattr(values, "toarray") else values)

    def baselines(self, links: Links | None = None, genome: str | None = None) -> dict[str, dict[str, float]]:
        """Score the simple methods. Gene activity is left out where no links are known."""
        known, hidden = (Accessibility(part["atac"]) for part in self.data)
        scores = {"gene mean": self.score(np.broadcast_to(self.known.mean(axis=0), self.truth.shape))}
        if find_links(hidden, links, genome) is not None:
            activity = gene_activity(self.data.hidden, links=links, genome=genome)
            scores["gene activity"] = self.score_translation(activity)

        peaks = known.load()
        idf = inverse_frequency(peaks)
        lsi = TruncatedSVD(min(100, min(peaks.shape) - 1), random_state=0)
        fitted, new = lsi.fit_transform(tfidf(peaks, idf)), lsi.transform(tfidf(hidden.load(), idf))
        neighbours = KNeighborsRegressor(N_NEIGHBOURS, metric="cosine").fit(fitted[:, :30], self.known)
        scores["neighbours on LSI"] = self.score(neighbours.predict(new[:, :30]))
        ridge = RidgeCV(np.logspace(-3, 2, 11)).fit(fitted, self.known)
        scores["ridge on LSI"] = self.score(ridge.predict(new))

        by_type = (
            pd.DataFrame(self.known).groupby(self.data.training["rna"].obs["cell_type"].to_numpy()).mean()
        )
        told = by_type.reindex(self.labels).fillna(pd.Series(self.known.mean(axis=0)))
        scores["type mean, given the label"] = self.score(told.to_numpy())
        return scores
