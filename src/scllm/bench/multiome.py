"""SOAR-MultiOmics: each cell type is annotated from its measured RNA, and from RNA translated from ATAC."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from scllm import annotation
from scllm._utils.errors import listing
from scllm._utils.files import StrPath
from scllm.annotation.options import Options, Strategy, check_text
from scllm.bench import _report
from scllm.bench._metrics import score
from scllm.bench.translation import Judge, split
from scllm.knowledge import resolver
from scllm.llm import LLM
from scllm.markers import ranking
from scllm.markers.groups import partition
from scllm.scact.links import Links
from scllm.scact.model import ScACT


@dataclass(frozen=True)
class MultiomeResult:
    """The outcome of :func:`soar_multiome`."""

    scores: pd.DataFrame
    """SOAR's metrics for the labels from `measured` and from `translated` RNA."""
    items: pd.DataFrame
    """One row per source and cell type, with its markers, label and rationale."""
    translation: pd.DataFrame
    """The quality of the translation and of its baselines."""
    agreement: float
    """The share of types that get the same label from both sources. Having none is not agreeing."""


def soar_multiome(
    mdata: MuData,
    groupby: str = "cell_type",
    llm: LLM = None,
    *,
    tissue: str | None = None,
    species: str | None = None,
    strategy: Strategy | None = None,
    references: Mapping[str, str | Sequence[str]] | None = None,
    model: ScACT | StrPath | None = None,
    rna: str = "rna",
    atac: str = "atac",
    links: Links | None = None,
    genome: str | None = None,
    min_cells: int = 20,
    rng: int | np.random.Generator | None = 0,
) -> MultiomeResult:
    """Run SOAR-MultiOmics on a labelled multiome.

    Every fifth paired cell is hidden from training, in both modalities. Among the hidden cells, each type
    is annotated from the markers of its measured RNA and from those of its translated RNA.

    Parameters
    ----------
    mdata
        Paired RNA and peaks. It is not changed.
    groupby
        The column of true cell types. Training never sees it.
    llm
        The model that annotates, as in :func:`scllm.tl.annotate`.
    tissue
        The tissue, to tell the annotator.
    species
        The species. By default it is inferred from the gene names.
    strategy
        By default the paper's chain of thought, or `"grounded"` without an LLM.
    references
        Accepted names for labels that are abbreviations, such as `{"MGC": "microglial cell"}`. Each name's
        Cell Ontology term and synonyms are accepted too.
    model
        An untrained :class:`~scllm.scact.ScACT` whose options to use, or one trained on other cells, or its
        file.
    rna
        The modality of RNA.
    atac
        The modality of peaks.
    links
        Peak–gene links for the gene-activity baseline, as in :func:`scllm.tl.translate_atac`.
    genome
        A build whose bundled coordinates give those links.
    min_cells
        Score only types with at least this many hidden cells.
    rng
        A seed or generator for training.

    Returns
    -------
    `.scores`, `.items`, `.agreement` and `.translation`. The last has, for the 200 genes that vary most
    in training, the mean per-gene Pearson r across hidden `cells` and across their `types`, and the `rmse`.
    """
    options = Options(llm, strategy or ("grounded" if llm is None else "cot"))
    check_text("tissue", tissue)
    check_text("species", species)
    data = split(mdata, groupby, rna=rna, atac=atac)
    judge = Judge(data, min_cells)
    if len(judge.types) < 2:
        raise ValueError(
            f"Fewer than two types in {groupby!r} have {min_cells} hidden cells. Lower `min_cells`."
        )
    if unused := set(references or ()) - set(data.training["rna"].obs["cell_type"].cat.categories):
        raise ValueError(f"`references` names types that {groupby!r} lacks: {listing(unused)}.")
    quality = judge.baselines(links, genome)

    model = ScACT() if model is None else model if isinstance(model, ScACT) else ScACT.load(model)
    if not model.is_trained:
        model.fit(data.training, rng=rng)
    translated = model.translate(data.hidden)
    # A few cells with hardly any peaks may look the same by chance.
    if translated.uns["scact"]["n_training_cells"] > translated.n_obs / 10:
        raise ValueError(
            "The model was trained on the cells that it would be scored on. Pass an untrained one."
        )
    quality["scACT"] = judge.score_translation(translated)

    sources = {"measured": data.hidden["rna"], "translated": translated}
    tables = {
        name: _annotate(cells, judge.types, options, tissue, species) for name, cells in sources.items()
    }
    accepted = [_accepted(name, references or {}, tissue) for name in tables["measured"].index]
    scores = {name: score(table["label"].fillna("").to_list(), accepted) for name, table in tables.items()}
    first, second = tables.values()
    same = (first["label"].fillna("") == second["label"]) | (
        first["ontology_id"].fillna("") == second["ontology_id"]
    )
    return MultiomeResult(
        scores=pd.DataFrame(scores).T,
        items=pd.concat(tables, names=["source", "cell_type"]).reset_index(),
        translation=pd.DataFrame(quality).T,
        agreement=float((same & (first["status"] == "ok")).mean()),
    )


def _annotate(
    cells: AnnData, types: list[str], options: Options, tissue: str | None, species: str | None
) -> pd.DataFrame:
    clusters = ranking.from_anndata(cells, partition(cells.obs["cell_type"]), tissue=tissue, species=species)
    return annotation.annotate([cluster for cluster in clusters if cluster.name in types], options).clusters


def _accepted(label: str, references: Mapping[str, str | Sequence[str]], tissue: str | None) -> list[str]:
    given = references.get(label, [])
    names = [label, *([given] if isinstance(given, str) else given)]
    terms = [term for name in names if (term := resolver.resolve(name, tissue))]
    return [*names, *_report.references(label, (), terms)]
