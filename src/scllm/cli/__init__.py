"""The `scllm` command. Its modules import what they need when they run, so that help is quick."""

import sys
import warnings
from argparse import ArgumentParser
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from scllm import ScllmWarning, __version__
from scllm.cli import annotate, bench_arena, bench_soar, demo, translate


def _add(commands: Any, name: str, module: ModuleType, summary: str) -> None:
    parser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    parser.set_defaults(run=module.run)
    module.add_arguments(parser)


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="scllm", description="Cell-type labels with reasons and Cell Ontology ids.")
    parser.add_argument("--version", action="version", version=f"scllm {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _add(commands, "demo", demo, "annotate scanpy's bundled PBMC data, with no key and no download")
    _add(commands, "annotate", annotate, "label the clusters of a data set or a marker table")
    _add(commands, "translate", translate, "translate ATAC data to RNA")
    bench = commands.add_parser("bench", help="run a benchmark").add_subparsers(
        required=True, metavar="BENCHMARK"
    )
    _add(bench, "soar", bench_soar, "score an annotator on SOAR-RNA")
    _add(bench, "arena", bench_arena, "score a model on SC-Arena's five tasks")
    return parser


def _say(kind: str, message: object) -> None:
    text = "".join(character if character.isprintable() else " " for character in str(message))
    print(f"scllm: {kind}: {' '.join(text.split())}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    args = _parser().parse_args(argv)
    from scllm.llm import LLMError

    try:
        with warnings.catch_warnings():
            # Libraries' notices about their future are for programmers.
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", ScllmWarning)
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            return args.run(args) or 0
    except (ValueError, OSError, ImportError, LLMError) as error:
        _say("error", error)
        return 1
    except KeyboardInterrupt:
        _say("stopped", "interrupted; any finished requests are cached.")
        return 130
