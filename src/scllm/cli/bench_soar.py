"""`scllm bench soar`: score an annotator on SOAR-RNA."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from scllm.cli._options import add_llm_arguments, add_strategy_arguments, llm_from


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_argument
    add("--data", type=Path, help="all.csv, soar_rna.json or their folder; by default downloaded once")
    add("--limit", type=int, metavar="N", help="run only this many items")
    add(
        "--out", type=Path, metavar="FILE", help="write the scores, overall and by subset (.csv, .tsv, .xlsx)"
    )
    add("--items", type=Path, metavar="FILE", help="write every item with its answer and scores")
    add_strategy_arguments(parser)
    add_llm_arguments(parser)


def run(args: Namespace) -> None:
    """Run the benchmark, and print it beside other methods."""
    from scllm import bench
    from scllm.cli import _files

    inputs = [*args.data.iterdir()] if args.data and args.data.is_dir() else [*filter(None, [args.data])]
    for path in filter(None, (args.out, args.items)):
        _files.check_table_name(path)
        _files.check_output(path, *inputs, overwrite=False)
    names = ("strategy", "data", "limit", "n_genes", "n_samples", "max_cost")
    result = bench.soar(llm_from(args), **{name: getattr(args, name) for name in names})
    if args.out:
        _files.write_table(result.scores.rename_axis("subset"), args.out)
    if args.items:
        _files.write_table(
            result.items.assign(references=result.items["references"].str.join("; ")), args.items
        )
    shown = [
        "strategy",
        "source",
        "n",
        "agreement",
        "agreement_low",
        "agreement_high",
        "rougeL",
        "meteor",
        "bleu",
    ]
    print(result, _files.printable(result.comparison.set_index("method")[shown].round(3)), sep="\n\n")
    if len(result.calibration):
        print(f"\n{_files.printable(result.calibration.rename_axis('fifth').round(3))}")
