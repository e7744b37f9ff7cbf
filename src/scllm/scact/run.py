"""One translation from start to end, by whichever method the caller names."""

from collections.abc import Sequence

import numpy as np
from anndata import AnnData
from mudata import MuData

from scllm._utils.errors import listing
from scllm._utils.files import StrPath
from scllm.scact.activity import gene_activity
from scllm.scact.inputs import find_rna, modality
from scllm.scact.links import Links, choose_genes
from scllm.scact.model import ScACT
from scllm.scact.output import check_room
from scllm.scact.prepare import require_rna

GENE_ACTIVITY = "gene_activity"


def translate(
    data: MuData,
    model: ScACT | StrPath | None,
    *,
    rna: str,
    atac: str,
    labels: str | tuple[str, str] | None,
    links: Links | None,
    genome: str | None,
    layer: str | None,
    genes: Sequence[str] | None,
    out: StrPath | None,
    rng: int | np.random.Generator | None,
) -> AnnData:
    """Apply gene activity or a trained model, or train one first."""
    if model == GENE_ACTIVITY:
        _refuse(labels=labels, layer=layer)
        return gene_activity(data, atac=atac, links=links, genome=genome, genes=genes, out=out)
    if model is not None and not isinstance(model, ScACT):
        model = ScACT.load(model)
    if model is not None and model.is_trained:
        _refuse(labels=labels, links=links, genome=genome, layer=layer)
    else:
        # Mistakes in what to translate must not cost a training run.
        chosen = choose_genes(find_rna(require_rna(data, rna, atac), layer).var, genes)
        check_room((modality(data, atac).n_obs, len(chosen)), out)
        model = model or ScACT()
        model.fit(data, rna=rna, atac=atac, labels=labels, links=links, genome=genome, layer=layer, rng=rng)
    return model.translate(data, atac=atac, genes=genes, out=out)


def _refuse(**options: object) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise ValueError(f"This model needs no training, so it has no use for {listing(given)}.")
