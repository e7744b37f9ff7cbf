"""Options that several commands share."""

import os
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from scllm.llm import Backend


def add_llm_arguments(parser: ArgumentParser, prefix: str | None = None) -> None:
    """Add `--llm`, `--base-url` and `--api-key-env`, or the same for another role such as `judge`."""
    lead = f"--{prefix}-" if prefix else "--"
    add = parser.add_argument_group(prefix or "model").add_argument
    add(
        f"--{prefix or 'llm'}",
        action="append",
        metavar="MODEL",
        help="such as openai:gpt-4o, ollama:qwen3:8b or hf:ORG/NAME; repeat it for several",
    )
    add(
        f"{lead}base-url",
        metavar="URL",
        help="your own OpenAI-compatible server, such as http://localhost:8000/v1",
    )
    add(f"{lead}api-key-env", metavar="VARIABLE", help="the environment variable that holds the key to send")


def add_strategy_arguments(parser: ArgumentParser) -> None:
    """Add the options that shape how clusters are put to a model."""
    add = parser.add_argument
    add("--strategy", choices=["grounded", "zero_shot", "cot"], default="grounded", help="default: grounded")
    add("--n-genes", type=int, metavar="N", help="how many markers to use")
    add("--n-samples", type=int, default=1, metavar="N", help="answers from each model, for a consensus")
    add("--max-cost", type=float, metavar="DOLLARS", help="stop asking at this cost, and keep what is done")


def llm_from(args: Namespace, prefix: str | None = None) -> "list[Backend] | None":
    """Return the back ends that the options of :func:`add_llm_arguments` name."""
    from scllm.llm import backends

    lead, flag = (f"{prefix}_", f"--{prefix}") if prefix else ("", "--llm")
    names = [name for name in getattr(args, prefix or "llm") or () if name.lower() != "none"]
    url, variable = getattr(args, f"{lead}base_url"), getattr(args, f"{lead}api_key_env")
    if not names:
        if url or variable:
            raise ValueError(f"A server or key was given, but no model. Add {flag}.")
        return None
    if variable and not os.environ.get(variable):
        # Not echoed, in case the key itself was typed here.
        raise ValueError("The environment variable named for the key is not set. Give its name, not the key.")
    return backends(names, base_url=url, api_key=os.environ[variable] if variable else None)
