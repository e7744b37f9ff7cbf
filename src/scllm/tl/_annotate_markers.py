"""Labels from marker genes alone."""

from collections.abc import Iterable

import pandas as pd

from scllm import annotation
from scllm.annotation.options import Options, Strategy, check_text
from scllm.knowledge.marker_db import MarkerDB
from scllm.llm import LLM, Plan
from scllm.markers.table import Markers, read_markers


def annotate_markers(
    markers: Markers,
    llm: LLM = None,
    *,
    tissue: str | None = None,
    species: str | None = None,
    strategy: Strategy = "grounded",
    labels: Iterable[str] | None = None,
    n_genes: int | None = None,
    context: str | None = None,
    marker_db: MarkerDB | None = None,
    use_atlas: bool = True,
    n_samples: int = 1,
    max_cost: float | None = None,
    dry_run: bool = False,
) -> pd.DataFrame | Plan:
    """Label clusters from their marker genes.

    Parameters
    ----------
    markers
        A mapping from each cluster to its genes, best first, or a table as a DataFrame or a CSV, TSV,
        gzip or xlsx file: from Seurat, scanpy (long or wide), Cell Ranger or Loupe, or with one gene
        list in each row or column. Down-regulated genes are left out.
    llm
        As in :func:`annotate`; `None` for the bundled atlas alone.
    tissue
        The tissue in your own words.
    species
        By default human or mouse, as the gene names show.
    strategy
        `"grounded"`, or SOAR's `"zero_shot"` or `"cot"`.
    labels
        The only labels that may be given.
    n_genes
        How many markers to use. By default as in :func:`annotate`, but SOAR's prompts get the whole
        of a list that has no statistics.
    context
        Free text for the LLM, such as the disease, treatment or stage.
    marker_db
        Your own markers: a mapping from cell type to genes, a GMT file or a table.
    use_atlas
        `False` to let `marker_db` replace the bundled atlas instead of joining it.
    n_samples
        How many answers each model gives for a consensus.
    max_cost
        A limit in US dollars. Clusters that it leaves unasked are `failed`; the rest are kept.
    dry_run
        Send nothing, and return a :class:`scllm.llm.Plan` of the prompts and their cost.

    Returns
    -------
    The cluster table, as from :func:`scllm.get.annotations`, with `params` and `usage` in its
    `.attrs`; or the plan if `dry_run=True`.

    Examples
    --------
    >>> scllm.tl.annotate_markers({"0": ["CD79A", "MS4A1", "CD19"]}, tissue="blood")["label"].item()
    'B cell'
    """
    options = Options(llm, strategy, labels, n_genes, context, marker_db, use_atlas, n_samples, max_cost)
    check_text("tissue", tissue)
    check_text("species", species)
    clusters = read_markers(markers, species=species, tissue=tissue)
    if dry_run:
        return annotation.plan(clusters, options)
    outcome = annotation.annotate(clusters, options)
    table = outcome.clusters
    table.attrs = {"params": outcome.params | {"tissue": tissue}, "usage": outcome.usage.to_dict()}
    return table
