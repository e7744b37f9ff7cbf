"""Add RNA translated from ATAC to a MuData."""

import warnings
from collections.abc import Sequence
from contextlib import nullcontext

import mudata
import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from scllm._utils.files import StrPath
from scllm.get._container import Container
from scllm.scact.inputs import modality
from scllm.scact.model import ScACT
from scllm.scact.output import RECORD_KEY
from scllm.scact.run import translate


def translate_atac(
    mdata: MuData,
    model: ScACT | StrPath | None = None,
    *,
    rna: str = "rna",
    atac: str = "atac",
    key_added: str = "rna_translated",
    labels: str | tuple[str, str] | None = None,
    links: StrPath | pd.DataFrame | None = None,
    genome: str | None = None,
    layer: str | None = None,
    genes: Sequence[str] | None = None,
    out: StrPath | None = None,
    rng: int | np.random.Generator | None = 0,
    copy: bool = False,
) -> MuData | None:
    """Translate every ATAC cell into log-normalised RNA, which can be annotated like measured RNA.

    Parameters
    ----------
    mdata
        Peaks and, to train on, RNA of the same tissue: paired by barcode, partly paired or unpaired.
    model
        By default, :class:`~scllm.scact.ScACT` is trained on `mdata`. Pass a trained model or its file to
        apply it; an untrained one to set its options and keep it; or `"gene_activity"` for the baseline.
    rna
        The modality of measured RNA, which is never changed.
    atac
        The modality of peaks.
    key_added
        The name of the new modality. It may replace an earlier translation, and nothing else.
    labels
        To anchor unpaired cells: a column of cell types in both modalities, or the RNA's and the ATAC's.
    links
        To anchor unpaired cells, and for gene activity: a column of the peaks' `.var`, a GTF file, or a
        table of gene coordinates or of peaks and genes. By default, muon's peak annotation or a `.var`
        column such as `gene`.
    genome
        Link by the bundled coordinates of this build instead: `"hg38"` or `"mm39"`.
    layer
        The RNA layer to train on. By default, counts are found in `.X`, `.layers["counts"]` or `.raw`, or
        are recovered from log-normalised values.
    genes
        Translate only these genes.
    out
        Write the translation to this new `.h5ad` file instead of holding it in memory. The new modality
        is then backed by the file.
    rng
        A seed or generator. A seed repeats the result on the same CPU.
    copy
        Return a changed copy instead of changing `mdata`.

    Returns
    -------
    The copy, if `copy`. Otherwise `None`, and `mdata[key_added]` holds

    `.X`
        Expected log1p counts per 10,000.
    `.obs`, `.obsm`
        The ATAC cells' annotations and embeddings, and the latent space as `X_scact`.
    `.var["residual_variance"]`
        The variance of measured expression that the translation lacks, which marker tests add back.
    `.uns["scact"]`
        The record of the run, with the accuracy on held-out cells if there were pairs.

    Examples
    --------
    >>> scllm.tl.translate_atac(mdata)
    >>> scllm.tl.annotate(mdata, groupby="atac:leiden", mod="rna_translated")
    """
    if not isinstance(mdata, MuData):
        raise TypeError(
            f"Expected a MuData, not {type(mdata).__name__}. Wrap peaks as `MuData({{'atac': adata}})`, and "
            "add RNA to train on or pass `model=`."
        )
    if not key_added or "/" in key_added:
        raise ValueError(f"`key_added` must be a name without a slash, not {key_added!r}.")
    if key_added in mdata.mod and (key_added == atac or RECORD_KEY not in mdata.mod[key_added].uns):
        raise ValueError(f"The modality {key_added!r} holds measured data. Choose another `key_added`.")
    modality(mdata, atac)
    container = Container.of(mdata, atac)
    container.check_writable(copy=copy)
    translated = translate(
        mdata,
        model,
        rna=rna,
        atac=atac,
        labels=labels,
        links=links,
        genome=genome,
        layer=layer,
        genes=genes,
        out=out,
        rng=rng,
    )
    result = container.writable(copy=copy).data
    _attach(result, key_added, translated)
    return result if copy else None


def _attach(mdata: MuData, key: str, translated: AnnData) -> None:
    """Add the modality, and drop the parent's copies of an earlier translation's columns."""
    for table in (mdata.obs, mdata.var) if key in mdata.mod else ():
        for name in [name for name in table.columns if str(name).startswith(f"{key}:")]:
            del table[name]
    mdata.mod[key] = translated
    # Before 0.4, mudata rewrites the parent's columns on update unless told not to.
    keep_columns = (
        mudata.set_options(pull_on_update=False) if hasattr(mudata, "set_options") else nullcontext()
    )
    with keep_columns, warnings.catch_warnings():
        # Translated genes have the measured genes' names by design.
        warnings.filterwarnings("ignore", ".*var_names")
        mdata.update()
