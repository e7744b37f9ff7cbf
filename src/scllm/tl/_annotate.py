"""Labels for the clusters of an AnnData or MuData."""

from collections.abc import Iterable

from scllm import annotation
from scllm.annotation import tables
from scllm.annotation.options import Options, Strategy, check_text
from scllm.get import _result
from scllm.get._container import Container, Data
from scllm.get._result import DEFAULT_KEY, Result
from scllm.knowledge.marker_db import MarkerDB
from scllm.llm import LLM, Plan
from scllm.markers import ranking
from scllm.markers.features import Features
from scllm.markers.matrix import choose_matrix
from scllm.markers.welch import Summary
from scllm.tl import _edit, _evidence


def annotate(
    data: Data,
    groupby: str = "leiden",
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
    within: str | None = None,
    protein: str | bool = False,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    mod: str | None = None,
    key_added: str = DEFAULT_KEY,
    copy: bool = False,
) -> "Data | Plan | None":
    """Label each cluster with a cell type, a Cell Ontology id and a reason.

    Markers are always computed afresh. Labels set with :func:`relabel` are kept for clusters whose
    cells have not changed. If the call raises, `data` is as it was.

    Parameters
    ----------
    data
        An AnnData or MuData.
    groupby
        The column of `.obs` with the clusters; for a MuData also `"mod:column"`.
    llm
        `None` to use the bundled atlas alone, with no network. Otherwise a name such as
        `"openai:gpt-4o"`, `"ollama:qwen3:8b"` or `"hf:HuggingFaceTB/SmolLM2-135M-Instruct"`, a back
        end from :mod:`scllm.llm`, a function from chat messages to text, or a list of these for a
        consensus.
    tissue
        The tissue in your own words, or a column of `.obs` that has each cell's tissue.
    species
        By default human or mouse, as the gene names show.
    strategy
        `"grounded"` retrieves candidates from the atlas and lets the LLM, if any, decide.
        `"zero_shot"` and `"cot"` are SOAR's two prompts, and need an LLM.
    labels
        The only labels that may be given. A cluster that fits none is `Unknown`.
    n_genes
        How many markers to use. By default the atlas weighs 30, an LLM sees 20 of them, and SOAR's
        prompts hold 10.
    context
        Free text for the LLM, such as the disease, treatment or stage.
    marker_db
        Your own markers: a mapping from cell type to genes, a GMT file, or a table such as
        CellMarker's or PanglaoDB's.
    use_atlas
        `False` to let `marker_db` replace the bundled atlas instead of joining it.
    n_samples
        How many answers each model gives for a consensus.
    max_cost
        A limit in US dollars. Clusters that it leaves unasked are `failed`; the rest are kept.
    dry_run
        Send and store nothing, and return a :class:`scllm.llm.Plan` of the prompts and their cost.
    within
        A column of `.obs` with parent types. Each cluster is compared only with the others of its
        parent, and that parent's subtypes are favoured.
    protein
        CITE-seq antibodies to add to the evidence: a modality, a DataFrame in `.obsm`, or `True`
        for those among the matrix's features.
    layer
        A layer to find markers in.
    use_raw
        Whether to use `.raw`. By default, the unscaled matrix with the most genes is chosen.
    gene_symbols
        A column of `.var` with gene names. Ensembl ids in the index need none.
    mod
        The modality of a MuData; by default its RNA.
    key_added
        The name of the results.
    copy
        Return an annotated copy instead of writing to `data`.

    Returns
    -------
    `None`, or the copy if `copy=True`, or the plan if `dry_run=True`. These fields are set, on a
    MuData in the modality, with the columns also in the parent as `mod:column`:

    `.obs[key_added]`, `.obs[f"{key_added}_ontology_id"]`, `.obs[f"{key_added}_confidence"]`
        Each cell's label, its id and the confidence from 0 to 1.
    `.uns[key_added]`
        The parameters, usage and tables that :mod:`scllm.get` reads.

    Examples
    --------
    >>> adata = scanpy.datasets.pbmc68k_reduced()
    >>> scllm.tl.annotate(adata, "louvain", tissue="PBMC")
    >>> scllm.get.annotations(adata)[["label", "rationale"]]
    """
    options = Options(llm, strategy, labels, n_genes, context, marker_db, use_atlas, n_samples, max_cost)
    check_text("tissue", tissue)
    check_text("species", species)
    container = Container.of(data, mod)
    container.check_writable(copy=copy or dry_run)
    _edit.check_key(container, key_added, inputs=[groupby, within])
    earlier = _result.read(container, key_added) if key_added in container.adata.uns else None

    groups = container.groups(groupby)
    matrix = choose_matrix(container.adata, layer, use_raw)
    features = Features(matrix, container.adata.var, gene_symbols=gene_symbols, species=species)
    parents = _evidence.parents(container, groups, within)
    tissues = _evidence.tissues(container, groups, tissue)
    clusters = ranking.clusters(Summary(matrix, groups).among(parents), features, tissues, n_genes)
    clusters = _evidence.with_parents(clusters, parents)
    if protein:
        clusters = _evidence.with_antibodies(clusters, container, matrix, groups, parents, protein)
    if dry_run:
        return annotation.plan(clusters, options)

    outcome = annotation.annotate(clusters, options)
    params = outcome.params | {
        "groupby": groupby,
        "within": within,
        "tissue": tissue,
        "tissue_is_column": _evidence.tissue_column(container, tissue) is not None,
        "protein": protein,
        "matrix": matrix.name,
        "matrix_values": matrix.kind,
        "gene_symbols": gene_symbols,
        "genes_recognised": features.recognised[0],
        "genes_total": features.recognised[1],
    }
    result = Result(
        params,
        outcome.usage.to_dict(),
        outcome.clusters,
        tables.candidate_table(outcome.retrievals),
        tables.evidence_table(outcome.retrievals, outcome.verdicts),
    )
    if earlier:
        _edit.carry_over(earlier, result, container, groups)
    container = container.writable(copy=copy)
    _result.write(container, key_added, result, groups)
    return container.data if copy else None
