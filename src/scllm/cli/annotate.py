"""`scllm annotate`: label the clusters of a data set or a marker table."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from scllm.cli._options import add_llm_arguments, add_strategy_arguments, llm_from

_FOR_CELLS = ("groupby", "within", "protein", "layer", "use_raw", "gene_symbols", "mod", "key_added")
_INCOMPLETE = 3


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_argument
    add("input", type=Path, help="an h5ad, h5mu or zarr file, or a marker table (CSV, TSV, gzip, xlsx)")
    add(
        "--out",
        type=Path,
        metavar="FILE",
        help="the cluster table (.csv, .tsv, .xlsx) or the annotated object",
    )
    add("--report", type=Path, metavar="FILE", help="also write an HTML report")
    add("--tissue", help="the tissue in your own words, or a column of .obs")
    add("--species", help="default: human or mouse, as the gene names show")
    add("--context", help="free text for the LLM, such as the disease or stage")
    add("--labels", nargs="+", metavar="LABEL", help="the only labels that may be given")
    add("--marker-db", type=Path, metavar="FILE", help="your own markers, as a table or GMT file")
    add("--no-atlas", action="store_true", help="use --marker-db alone")
    add_strategy_arguments(parser)
    add("--dry-run", action="store_true", help="print the prompts and their cost, and send nothing")
    add("--overwrite", action="store_true", help="let an output replace an input")
    add_llm_arguments(parser)
    add = parser.add_argument_group("for h5ad, h5mu and zarr").add_argument
    add("--groupby", metavar="COLUMN", help="the clusters (default: leiden)")
    add("--within", metavar="COLUMN", help="parent types, to annotate subclusters against their siblings")
    add(
        "--protein", nargs="?", const=True, metavar="MODALITY", help="add CITE-seq antibodies to the evidence"
    )
    add("--layer", help="the layer to find markers in")
    add("--use-raw", action="store_const", const=True, help="find markers in .raw")
    add("--gene-symbols", metavar="COLUMN", help="a column of .var with gene names")
    add("--mod", help="the modality (default: the RNA)")
    add("--key-added", metavar="KEY", help="the name of the results (default: llm_celltype)")


def run(args: Namespace) -> int:
    """Annotate, and write what was asked for. The status is 3 if some clusters failed."""
    from scllm import tl
    from scllm.cli import _files

    has_cells = args.input.suffix.lower() in _files.CONTAINERS or args.input.is_dir()
    _check_paths(args, has_cells=has_cells)
    names = (
        "tissue",
        "species",
        "strategy",
        "labels",
        "n_genes",
        "context",
        "marker_db",
        "n_samples",
        "max_cost",
    )
    options = {name: getattr(args, name) for name in (*names, "dry_run")}
    options |= {"llm": llm_from(args), "use_atlas": not args.no_atlas}
    outcome: Any = _annotate_cells(args, options) if has_cells else tl.annotate_markers(args.input, **options)
    if args.dry_run:
        for model, messages in outcome.prompts[["model", "messages"]].to_numpy():
            print(f"--- {model}", *(f"[{m['role']}] {m['content']}" for m in messages), sep="\n")
        print(outcome)
        return 0
    if args.out.suffix.lower() in _files.TABLES:
        _files.write_table(outcome, args.out)
    if args.report and not has_cells:
        from scllm import pl

        pl.report(outcome, args.report)
    print(_files.printable(outcome[["label", "ontology_id", "confidence", "status", "flags"]]))
    return _INCOMPLETE if (outcome["status"] == "failed").any() else 0


def _check_paths(args: Namespace, *, has_cells: bool) -> None:
    from scllm.cli import _files

    if not args.input.exists():
        raise FileNotFoundError(f"{args.input} does not exist.")
    if args.dry_run:
        return
    if args.out is None:
        raise ValueError("Name the output with --out, or pass --dry-run.")
    is_mudata = args.input.suffix.lower() == ".h5mu" or (args.input / "mod").exists()
    allowed = [*_files.TABLES, *([".h5mu" if is_mudata else ".h5ad", ".zarr"] if has_cells else [])]
    if args.out.suffix.lower() not in allowed:
        raise ValueError(f"For this input, --out must end in one of {', '.join(allowed)}.")
    if args.report and args.report.resolve() == args.out.resolve():
        raise ValueError("--out and --report name the same file.")
    for path in filter(None, (args.out, args.report)):
        _files.check_output(path, *filter(None, (args.input, args.marker_db)), overwrite=args.overwrite)


def _annotate_cells(args: Namespace, options: dict[str, Any]) -> Any:
    from scllm import get, pl, tl
    from scllm.cli import _files, _streaming
    from scllm.get._container import Container
    from scllm.get._result import DEFAULT_KEY

    options |= {name: getattr(args, name) for name in _FOR_CELLS if getattr(args, name) is not None}
    writes_cells = not args.dry_run and args.out.suffix.lower() in _files.CONTAINERS
    converts = writes_cells and (args.out.suffix.lower() == ".zarr") != args.input.is_dir()
    stream = not converts and _streaming.can_stream(args.input)
    with _streaming.opened(args.input, stream=stream) as data:
        if plan := tl.annotate(data, **options):
            return plan
        key, mod = args.key_added or DEFAULT_KEY, Container.of(data, args.mod).mod
        if writes_cells and stream:
            _streaming.write_patched(data, mod, key, args.input, args.out)
        elif writes_cells:
            _files.write_container(data, args.out)
        if args.report:
            pl.report(data, args.report, key=key, mod=mod)
        return get.annotations(data, key, mod=mod)
