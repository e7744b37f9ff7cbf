"""Benchmarks from the user's own labels."""

from typing import TYPE_CHECKING

import pandas as pd

from scllm.annotation.options import MAX_GENES, check_count
from scllm.bench._report import Scores, references, score_items, summarise
from scllm.knowledge.resolver import resolve
from scllm.markers import ranking
from scllm.markers.groups import Groups, read_groups

if TYPE_CHECKING:
    from anndata import AnnData
    from mudata import MuData


def compare(data: "AnnData | MuData", key: str, reference: str, *, tissue: str | None = None) -> Scores:
    """Score any column of labels against your own.

    Parameters
    ----------
    data
        An AnnData or MuData.
    key
        The column of `.obs` to score, from any tool. A cell without a label counts as wrong.
    reference
        The column with the true labels. Cells without one are left out.
    tissue
        Settles names that depend on the tissue.

    Returns
    -------
    `.items` has a row for each pair of a true and a given label, with its `n_cells`. `.scores` are
    means over cells, overall and for each true label; their intervals resample those pairs. Ids are
    read from `f"{column}_ontology_id"` where that exists, and otherwise resolved from the names.
    """
    columns = {}
    for name, column, argument in (("true_label", reference, "reference"), ("answer", key, "key")):
        groups = _groups(data.obs, column, argument, at_least=1)
        columns[name] = pd.Categorical.from_codes(groups.codes, [*groups.names, ""])
    for name, column in (("true_id", reference), ("ontology_id", key)):
        stated = data.obs.get(f"{column}_ontology_id")
        columns[name] = "" if stated is None else stated.astype("string").fillna("").to_numpy(object)
    cells = pd.DataFrame(columns)
    items = (
        cells[cells["true_label"] != ""]
        .groupby(list(columns), observed=True)
        .size()
        .reset_index(name="n_cells")
    )
    items = items.astype(dict.fromkeys(columns, object))
    for label, term in (("true_label", "true_id"), ("answer", "ontology_id")):
        items[term] = pd.array(
            [resolve(t or name, tissue) for name, t in items[[label, term]].to_numpy()], object
        )
    items["references"] = [
        references(label, (), [term]) for label, term in items[["true_label", "true_id"]].to_numpy()
    ]
    items = score_items(items).drop(columns="agreement")
    scores = summarise(items.assign(agreement=float("nan")), by=["true_label"], weight="n_cells")
    return Scores(scores.drop(columns=["agreement", "agreement_low", "agreement_high"]), items)


def from_anndata(
    adata: "AnnData",
    groupby: str,
    *,
    tissue: str | None = None,
    species: str | None = None,
    n_genes: int = 10,
    name: str = "own",
) -> pd.DataFrame:
    """Build a benchmark from labelled cells, by SOAR's protocol.

    Parameters
    ----------
    adata
        Cells with expression and labels.
    groupby
        The column of `.obs` with the true cell types.
    tissue
        The tissue that models are told.
    species
        By default human or mouse, as the gene names show.
    n_genes
        The length of each marker list. Ribosomal and mitochondrial genes stay in, as in SOAR.
    name
        The name of the data set, to tell concatenated tables apart.

    Returns
    -------
    A table with a row for each type, to pass to :func:`soar` as `data` or to save as CSV. Check its
    `true_id`, which is resolved from the label.
    """
    check_count("n_genes", n_genes, MAX_GENES)
    clusters = ranking.from_anndata(
        adata, _groups(adata.obs, groupby, "groupby"), species=species, n_genes=n_genes
    )
    return pd.DataFrame(
        {
            "dataset": name,
            "tissue": tissue,
            "species": cluster.species,
            "markers": ", ".join(gene.written for gene in cluster.markers[:n_genes]),
            "true_label": cluster.name,
            "true_id": resolve(cluster.name, tissue),
        }
        for cluster in clusters
    )


def _groups(obs: pd.DataFrame, column: str, argument: str, at_least: int = 2) -> Groups:
    return read_groups(column, obs.get, obs.columns, argument=argument, at_least=at_least)
