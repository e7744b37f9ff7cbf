"""From what users pass as `llm=` to back ends."""

from collections.abc import Callable, Sequence

from scllm._utils.errors import listing
from scllm.llm._backend import Backend, Function, Message
from scllm.llm._openai import OpenAI
from scllm.llm._protocol import PROVIDERS
from scllm.llm._transformers import Transformers

Model = str | Backend | Callable[[list[Message]], str]
LLM = Model | Sequence[Model] | None
"""A name such as `"openai:gpt-4o"`, a back end, a function of chat messages, a list of these, or none."""


def backends(llm: LLM) -> list[Backend]:
    """Return the back ends that an `llm` argument names.

    Parameters
    ----------
    llm
        A name, a back end, a function, a list of these, or `None`.
    """
    if llm is None:
        return []
    if isinstance(llm, str) or not isinstance(llm, Sequence):
        return [_backend(llm)]
    if not llm:
        raise ValueError("`llm` is an empty list. Pass `None` to use no model.")
    # One back end for each name, so that a local model is loaded once.
    named = {model: _backend(model) for model in llm if isinstance(model, str)}
    return [named[model] if isinstance(model, str) else _backend(model) for model in llm]


def _backend(model: Model) -> Backend:
    if isinstance(model, Backend):
        return model
    if callable(model):
        return Function(model)
    if not isinstance(model, str):
        raise TypeError(f"`llm` takes a name, a back end or a function, not {type(model).__name__}.")
    prefix, colon, name = model.strip().partition(":")
    if prefix.lower() == "hf":
        return Transformers(name)
    if prefix.lower() in PROVIDERS:
        return OpenAI(name, provider=prefix.lower())
    # "qwen3:8b" and "org/model" are not OpenAI's, and guessing would send it the user's data.
    if "/" in prefix or (colon and prefix != "ft"):
        prefixes = listing(f"{known}:" for known in [*PROVIDERS, "hf"])
        raise ValueError(f"Cannot tell who serves {model!r}. Start the name with one of {prefixes}.")
    return OpenAI(model.strip())
