"""Gene activity: the baseline that needs no training."""

from collections.abc import Sequence

import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy.sparse import csr_matrix, vstack

from scllm._utils.files import StrPath
from scllm.scact.inputs import Accessibility, log_normalize, modality
from scllm.scact.links import HOW_TO_LINK, Links, choose_genes, find_links
from scllm.scact.output import check_room, fill, frame
from scllm.scact.peaks import incidence


def gene_activity(
    data: AnnData | MuData,
    *,
    atac: str = "atac",
    links: Links | None = None,
    genome: str | None = None,
    genes: Sequence[str] | None = None,
    out: StrPath | None = None,
) -> AnnData:
    """Count each gene's open peaks, and log-normalise the counts.

    It needs neither RNA nor a fragment file nor torch, and is much less accurate than :class:`ScACT`.

    Parameters
    ----------
    data
        Peaks, or a MuData that has them.
    atac
        The modality of peaks.
    links
        Peak–gene links: a column of the peaks' `.var`, a GTF file, or a table of gene coordinates or of
        peaks and genes. By default, muon's peak annotation or a `.var` column such as `gene`.
    genome
        Link by the bundled coordinates of this build instead: `"hg38"` or `"mm39"`.
    genes
        Keep only these genes.
    out
        Write the result to this new `.h5ad` file, and return it backed.

    Returns
    -------
    Cells × linked genes, with the ATAC cells' `.obs` and embeddings.
    """
    source = Accessibility(modality(data, atac))
    if (table := find_links(source, links, genome)) is None:
        raise ValueError(f"Gene activity needs links from peaks to genes: {HOW_TO_LINK}.")
    codes, symbols = pd.factorize(table["symbol"], sort=True)
    var = pd.DataFrame(index=symbols.to_list())
    chosen = choose_genes(var, genes)
    effects = incidence(table["peak"].to_numpy(), codes, (len(source.peaks), len(var)))
    result = frame(data, atac, var.iloc[chosen], {"method": "gene_activity", "atac_matrix": source.name})
    blocks = (log_normalize(block @ effects)[:, chosen] for block in source.chunks())
    if out is None:
        result.X = csr_matrix(vstack(list(blocks), format="csr"))
        return result
    check_room(result.shape, out)
    return fill(result, (block.toarray() for block in blocks), out)
