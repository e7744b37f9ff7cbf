"""`scllm demo`: the whole workflow on data that ships with scanpy."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument("--out", type=Path, default=Path("scllm_demo.png"), help="default: scllm_demo.png")


def run(args: Namespace) -> None:
    """Annotate, print the cluster table and save a UMAP."""
    import scanpy as sc
    from matplotlib.figure import Figure

    from scllm import get, tl
    from scllm._utils.files import atomic
    from scllm.cli._files import check_output, printable

    check_output(args.out, overwrite=True)
    adata = sc.datasets.pbmc68k_reduced()
    tl.annotate(adata, "louvain", tissue="PBMC")
    table = get.annotations(adata)
    print(printable(table[["label", "ontology_id", "confidence", "n_cells", "markers"]]))
    print(f"\nWhy cluster {table.index[0]}? {table['rationale'].iloc[0]}")

    figure = Figure(figsize=(5, 5))
    sc.pl.umap(adata, color="llm_celltype", ax=figure.subplots(), show=False)
    with atomic(args.out) as draft:
        figure.savefig(draft, dpi=150, bbox_inches="tight")
    print(f"\nSaved the UMAP to {args.out}")
