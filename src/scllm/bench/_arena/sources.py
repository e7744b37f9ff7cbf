"""Knowledge cells from the released files or from labelled data."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from scllm._utils.errors import listing, warn
from scllm._utils.files import StrPath
from scllm.annotation.options import check_count, check_text
from scllm.bench._arena import release
from scllm.bench._arena.cell import MAX_MARKERS, SENTENCE_LENGTH, KnowledgeCell, symbols
from scllm.knowledge.resolver import resolve
from scllm.markers import ranking
from scllm.markers.features import Features
from scllm.markers.groups import Groups, read_groups
from scllm.markers.matrix import SCALED, Matrix, choose_matrix
from scllm.markers.welch import Summary, top

if TYPE_CHECKING:
    from anndata import AnnData

MAX_CELLS = 1000


def knowledge_cells(
    data: "AnnData | StrPath | None" = None,
    groupby: str | None = None,
    *,
    n_cells: int = 3,
    tissue: str | None = None,
    species: str | None = None,
    filter_genes: bool = False,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    rng: int | np.random.Generator = 0,
) -> list[KnowledgeCell]:
    """Build knowledge cells, to inspect or to pass to :func:`arena` as `data`.

    Parameters
    ----------
    data
        An AnnData with cell-type labels, or a folder with SC-Arena's files, which gives its 608
        labelled cells and then its two controls. By default those files are downloaded once.
        The other parameters are for an AnnData.
    groupby
        The column of `.obs` with the labels. Terms are read from `f"{groupby}_ontology_id"` or
        `f"{groupby}_ontology_term_id"` where one exists, and otherwise resolved from the labels.
    n_cells
        How many cells to draw from each type.
    tissue
        The tissue that models are told.
    species
        By default human or mouse, as the gene names show.
    filter_genes
        Leave mitochondrial, ribosomal and unnamed genes out of the sentences.
    layer
        The layer with expression; by default an unscaled matrix is chosen.
    use_raw
        Whether to read `.raw`.
    gene_symbols
        The column of `.var` with gene names.
    rng
        Seeds the draw of cells, and the order of genes with equal counts.

    Returns
    -------
    The cells. Those from an AnnData have their type's markers in that data.
    """
    if isinstance(data, str | os.PathLike | None):
        if groupby is not None:
            raise ValueError("`groupby` needs an AnnData as `data`. Read the file first.")
        folder = folder_of(data)
        return release.read_cells(folder, markers=True) + release.read_controls(folder, knowledge=True)
    if not hasattr(data, "layers") or hasattr(data, "mod"):
        raise TypeError(
            f"`data` takes an AnnData or a folder, not {type(data).__name__}. "
            "Of a MuData, pass its RNA modality."
        )
    check_count("n_cells", n_cells, MAX_CELLS)
    check_text("tissue", tissue)
    groups = read_groups(groupby or "", data.obs.get, data.obs.columns)
    terms = _terms(data, groupby or "", groups, tissue)
    matrix = choose_matrix(data, layer, use_raw)
    if matrix.kind == SCALED:
        raise ValueError(
            f"The matrix {matrix.name} is scaled, so it cannot rank a cell's genes by expression. "
            "Keep counts or log-normalised values in `.raw` or a layer."
        )
    features = Features(matrix, data.var, gene_symbols=gene_symbols, species=species)
    clusters = ranking.clusters(Summary(matrix, groups), features, [tissue] * len(terms))
    generator = np.random.default_rng(rng)
    eligible = features.informative if filter_genes else features.all
    cells = []
    for code, (cluster, term) in enumerate(zip(clusters, terms, strict=True)):
        members = np.flatnonzero(groups.codes == code)
        markers = [gene.written for gene in cluster.informative[:MAX_MARKERS]]
        for row in np.sort(generator.permutation(members)[:n_cells]):
            # Low counts tie, and the order of `.var` would then favour the start of the alphabet.
            ranked = _ranked(matrix, int(row), generator.permutation(eligible))
            if sentence := symbols((features.genes[i].written for i in ranked), features.species):
                cells.append(
                    KnowledgeCell(
                        cluster.name, sentence, term, tissue=tissue, species=features.species, markers=markers
                    )
                )
    return cells


def folder_of(data: StrPath | None) -> Path:
    """Return the folder with the released files."""
    folder = release.fetch() if data is None else Path(data).expanduser()
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder. `data` takes the folder with SC-Arena's files.")
    return folder


def _terms(adata: "AnnData", groupby: str, groups: Groups, tissue: str | None) -> list[str | None]:
    columns = adata.obs.columns.intersection([f"{groupby}_ontology_id", f"{groupby}_ontology_term_id"])
    stated = groups.shares(adata.obs[columns[0]]) if len(columns) else [{}] * len(groups.names)
    terms = [
        resolve(next(iter(ids), "")) or (None if name.isdigit() else resolve(name, tissue))
        for name, ids in zip(groups.names, stated, strict=True)
    ]
    if unresolved := [name for name, term in zip(groups.names, terms, strict=True) if not term]:
        problem = f"These labels name no Cell Ontology term: {listing(unresolved)}."
        remedy = f"Spell them out, or give their ids in `.obs['{groupby}_ontology_id']`."
        if not any(terms):
            raise ValueError(f"{problem} `groupby` must hold cell types. {remedy}")
        warn(f"{problem} They are judged by name alone. {remedy}")
    return terms


def _ranked(matrix: Matrix, row: int, eligible: np.ndarray) -> np.ndarray:
    """Return the columns of a cell's most expressed genes."""
    values = matrix.values[row : row + 1]
    values = values.compute() if hasattr(values, "compute") else values
    values = np.asarray(values.toarray() if sparse.issparse(values) else values, float).ravel()
    return top(values, eligible[values[eligible] > 0], SENTENCE_LENGTH)
