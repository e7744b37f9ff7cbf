"""`scllm bench arena`: rank models on SC-Arena."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from scllm.cli._options import add_llm_arguments, llm_from

_OUTPUTS = {
    "out": "the scores of each task, and the total (.csv, .tsv, .xlsx)",
    "items": "every item with its prompt, answer, grade and reason",
    "metrics": "the scores that need no judge, with their baselines",
    "leaderboard": "the ranking, above the published rows; needs --judge",
}


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_argument
    add("--data", type=Path, metavar="FOLDER", help="SC-Arena's files; by default downloaded once")
    add(
        "--tasks",
        nargs="+",
        metavar="TASK",
        help="annotation, captioning, generation, perturbation, questions",
    )
    add("--limit", type=int, metavar="N", help="run only this many items of each task")
    add("--max-cost", type=float, metavar="DOLLARS", help="for all models and judges; keeps what is done")
    add("--bertscore", metavar="ENCODER", help="add BERTScore, such as with FacebookAI/roberta-large")
    for name, content in _OUTPUTS.items():
        add(f"--{name}", type=Path, metavar="FILE", help=f"write {content}")
    add_llm_arguments(parser)
    add_llm_arguments(parser, prefix="judge")


def run(args: Namespace) -> None:
    """Run each model, or the atlas if none is named, and print the scores."""
    import pandas as pd

    from scllm import bench
    from scllm.cli import _files

    outputs = {name: path for name in _OUTPUTS if (path := getattr(args, name))}
    if len({path.resolve() for path in outputs.values()}) < len(outputs):
        raise ValueError("Each output needs a file of its own.")
    inputs = [*args.data.glob("*.csv"), *args.data.glob("evaluators/*.csv")] if args.data else []
    for path in outputs.values():
        _files.check_table_name(path)
        _files.check_output(path, *inputs, overwrite=False)
    models, judges = llm_from(args), llm_from(args, "judge")
    if args.leaderboard and not judges:
        raise ValueError("A leaderboard ranks a judge's scores. Add --judge, or write --metrics.")

    options = {name: getattr(args, name) for name in ("data", "limit", "bertscore")}
    options |= {"judge": judges, "tasks": args.tasks and ",".join(args.tasks)}
    results, budget = {}, args.max_cost
    for model in models or (None,):
        result = bench.arena(model, max_cost=budget, **options)
        # A spent budget still lets the next model's cached replies through.
        budget = budget and max(budget - result.usage["cost"], 1e-12)
        results[result.params["llm"]] = result
        print(f"{result.params['llm']}\n{result}\n")

    scores = {
        name: pd.concat([r.scores, r.total.to_frame().T.dropna()]).rename_axis("task")
        for name, r in results.items()
    }
    tables = {
        "out": pd.concat(scores, names=["model"]).reset_index().convert_dtypes(),
        "items": pd.concat({n: r.items for n, r in results.items()}, names=["model"]).reset_index("model"),
        "metrics": pd.concat({n: r.metrics for n, r in results.items()}, names=["model"]).reset_index(),
    }
    if judges:
        tables["leaderboard"] = bench.arena_leaderboard(results)
        shown = tables["leaderboard"].set_index("model").filter(regex="^(?!.*_(low|high)$|judge|note)")
        print(_files.printable(shown.round(1)))
        print("Published rows used other prompts, and their perturbation and total are another test.")
    for name, path in outputs.items():
        _files.write_table(tables[name], path, index=False)
