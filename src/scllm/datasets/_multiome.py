"""A labelled multiome."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy.sparse import csr_matrix, load_npz

from scllm._utils.files import fetch_github

_SHA256 = {
    "GxC1.npz": "44e48e6243954feafe0541f33b6b116093ca1ed4a25fc2f3ca146d89d1ab1bab",
    "GxR.npz": "a08249c98fb40a18c8271c9653bbd9540c23464135bf1b02f37a1243d472489f",
    "RxC1.npz": "59d6f46dc4e908194bfc859b7773bc666d96ab74d9386b0a8f92d6b29dfcacf7",
    "genes.txt": "9d722d1d281f5ff152dc8a1fb257fec883b8aa28ea3f4f79783d0595dd8b4833",
    "meta_c1.csv": "05ea13be8042f66ee51516ccf9fd28ca43972498a69748a9e89b5b1ca280b037",
    "regions.txt": "d77319b1ad8a51af2c97ffa5d23d5458e95356b1926e9ae4e0ab821cc7e492a3",
}
_COLUMNS = {"cluster (remapped)": "cell_type", "Ident": "author_cluster", "Batch": "batch"}


def _fetch(name: str) -> Path:
    commit = "dbd954de4b1be415cdea543baf2856df0fda6992"
    return fetch_github("PeterZZQ/scMoMaT", commit, f"data/real/MOp_5batches/{name}", _SHA256[name])


def mouse_cortex_multiome() -> MuData:
    """Paired RNA and ATAC of 10,309 cells of the adult mouse cortex.

    SNARE-seq by Chen, Lake and Zhang (2019), as prepared and relabelled for scMoMaT (MIT licence), which
    kept 1,677 genes and 25,734 peaks. The genome build is mm10. The 6 MB are downloaded once.

    Returns
    -------
    Counts in the modalities `rna` and `atac`, the authors' labels in `.obs["cell_type"]`, and each peak's
    gene in `["atac"].var["gene"]`.
    """
    obs = pd.read_csv(_fetch("meta_c1.csv"), index_col=0).rename(columns=_COLUMNS)
    obs = obs[list(_COLUMNS.values())].astype("category")
    genes, peaks = (pd.Index(_fetch(name).read_text().split()) for name in ("genes.txt", "regions.txt"))
    var = peaks.to_series().str.split("_", expand=True).set_axis(["chrom", "start", "end"], axis=1)
    var = var.astype({"chrom": "category", "start": int, "end": int})
    links = load_npz(_fetch("GxR.npz")).T.tolil().rows
    var["gene"] = pd.Categorical([";".join(genes[linked]) for linked in links])
    rna, atac = (csr_matrix(load_npz(_fetch(name)).T, dtype=np.float32) for name in ("GxC1.npz", "RxC1.npz"))
    with warnings.catch_warnings():
        # mudata 0.3 announces its next release on every construction.
        warnings.filterwarnings("ignore", "From 0.4", FutureWarning)
        mdata = MuData(
            {
                "rna": AnnData(rna, obs=obs.copy(), var=pd.DataFrame(index=genes)),
                "atac": AnnData(atac, obs=obs.copy(), var=var),
            }
        )
    mdata.obs = obs
    return mdata
