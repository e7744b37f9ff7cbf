"""Measure the atlas on labelled cells, and the resolver on other people's names.

Run `python benchmarks/accuracy.py FOLDER` on the folder of test data.
"""

import argparse
from pathlib import Path

import anndata
import mudata
import pandas as pd

import scllm
from scllm.knowledge import ontology, resolve

TISSUES = {
    "pbmc3k.h5ad": "PBMC",
    "pbmc_ifnb.h5ad": "PBMC",
    "mouse_pancreas_e15.h5ad": "pancreas",
    "mouse_lung_immune.h5ad": "lung",
    "mouse_cortex_multiome.h5mu": "cortex",
    "bone_marrow_cite.h5mu": "bone marrow",
}


def cells(path: Path, tissue: str) -> str:
    """Score the label of each of the authors' types that has 20 cells and a name that resolves."""
    data = mudata.read(path)
    scllm.tl.annotate(data, "cell_type", tissue=tissue)
    table = scllm.get.annotations(data).query("n_cells >= 20")
    types = table.rename(columns={"ontology_id": "label_ontology_id"}).reset_index()
    items = scllm.bench.compare(
        anndata.AnnData(obs=types.rename(index=str)), "label", "cluster", tissue=tissue
    ).items
    scores = items["family_agreement"].dropna()
    same, related = (scores == 1).sum(), (scores > 0).sum()
    return f"{len(scores)} of {len(table)} types scored: {same} get the same term, {related} its family"


def names(path: Path, *, with_organ: bool) -> str:
    """Sort the resolver's answers for the crosswalk's exact matches."""
    table = pd.read_csv(path, sep="\t").query("CL_Match == 'skos:exactMatch'")
    outcomes = []
    for row in table.itertuples():
        found, true = (
            resolve(row.Annotation_Label, row.Organ_Level if with_organ else None),
            ontology.current(row.CL_ID),
        )
        broader = ontology.is_a(true, found)
        outcomes.append(
            "none" if not found else "right" if found == true else "broader" if broader else "wrong"
        )
    return ", ".join(
        f"{share:.1%} {name}" for name, share in pd.Series(outcomes).value_counts(normalize=True).items()
    )


def main() -> None:
    """Print every figure."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for file, tissue in TISSUES.items():
        print(f"{file}: {cells(folder / 'cells' / file, tissue)}")
    for with_organ in (False, True):
        shares = names(folder / "knowledge/label_to_ontology.tsv.gz", with_organ=with_organ)
        print(f"Names {'with' if with_organ else 'without'} their organ: {shares}")


if __name__ == "__main__":
    main()
