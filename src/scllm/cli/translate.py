"""`scllm translate`: add RNA translated from ATAC to a file."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_argument
    add("input", type=Path, help="an .h5mu file with peaks and RNA, or an .h5ad file of peaks")
    add(
        "--out",
        type=Path,
        required=True,
        help=".h5mu: the input with its translation; .h5ad: the translation",
    )
    add("--model", help="a saved model, or gene_activity; by default scACT is trained on the input")
    add("--save-model", type=Path, metavar="FILE", help="keep the trained model")
    add("--rna", default="rna", help="the modality of measured RNA (default: rna)")
    add("--atac", default="atac", help="the modality of peaks (default: atac)")
    add("--key-added", default="rna_translated", help="the new modality (default: rna_translated)")
    add("--labels", metavar="COLUMN", help="cell types in both modalities, to anchor unpaired cells")
    add("--links", help="peak-gene links: a GTF file, a table, or a column of the peaks")
    add("--genome", help="link peaks to genes by bundled coordinates: hg38 or mm39")
    add("--layer", help="the RNA layer to train on")
    add("--genes", nargs="+", metavar="GENE", help="translate only these genes")
    add("--max-epochs", type=int, help="the most epochs to train for")
    add("--accelerator", help="Lightning's accelerator, such as cpu or gpu")
    add("--devices", type=int, help="how many devices to train on")
    add("--seed", type=int, default=0, help="the random seed (default: 0)")
    add("--overwrite", action="store_true", help="let an .h5mu output replace the input")


def run(args: Namespace) -> None:
    """Translate, and write the result."""
    from anndata import AnnData
    from mudata import MuData

    from scllm._utils.files import atomic
    from scllm.cli._files import check_output, write_container
    from scllm.cli._streaming import can_stream, opened
    from scllm.scact import ScACT
    from scllm.scact.run import translate
    from scllm.tl._translate import translate_atac

    if args.out.suffix not in {".h5mu", ".h5ad"}:
        raise ValueError(f"--out must end in .h5mu or .h5ad, not {args.out.name!r}.")
    training = {name: getattr(args, name) for name in ("max_epochs", "accelerator", "devices")}
    training = {name: value for name, value in training.items() if value is not None}
    if args.model and (training or args.save_model):
        raise ValueError(
            "With --model nothing is trained, so training options and --save-model do not apply."
        )
    inputs = [args.input, *(Path(name) for name in (args.model, args.links) if name and Path(name).exists())]
    check_output(args.out, *inputs, overwrite=args.overwrite and args.out.suffix == ".h5mu")
    if args.save_model:
        if args.save_model.resolve() == args.out.resolve():
            raise ValueError("--out and --save-model name the same file.")
        check_output(args.save_model, *inputs, overwrite=False)

    model = args.model or ScACT(**training)
    options = {name: getattr(args, name) for name in ("rna", "atac", "labels", "links", "genome", "layer")}
    options |= {"genes": [g for item in args.genes for g in item.split(",") if g] if args.genes else None}
    alone = args.out.suffix == ".h5ad"
    try:
        with opened(args.input, stream=alone and args.input.exists() and can_stream(args.input)) as data:
            mdata = MuData({args.atac: data}) if isinstance(data, AnnData) else data
            if alone:
                with atomic(args.out) as draft:
                    result = translate(mdata, model, out=draft, rng=args.seed, **options)
                    result.file.close()
            else:
                translate_atac(mdata, model, key_added=args.key_added, rng=args.seed, **options)
                result = mdata.mod[args.key_added]
                write_container(mdata, args.out)
    except MemoryError:
        raise ValueError("Out of memory. Choose --genes, or name an .h5ad file as --out.") from None
    finally:
        # A trained model outlives a failure to write its translation.
        if args.save_model and model.is_trained:
            model.save(args.save_model)

    print(f"Wrote {result.n_obs:,} cells × {result.n_vars:,} genes to {args.out}")
    if held_out := result.uns["scact"].get("training", {}).get("held_out"):
        print(f"Mean per-gene r on {held_out['n_cells']:,} held-out training cells: {held_out['r']:.3f}")
