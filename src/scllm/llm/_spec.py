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


def backends(llm: LLM, *, base_url: str | None = None, api_key: str | None = None) -> list[Backend]:
    """Return the back ends that an `llm` argument names.

    Parameters
    ----------
    llm
        A name, a back end, a function, a list of these, or `None`.
    base_url
        A server of your own that serves the named models.
    api_key
        The key for that server, or for the one provider that the names have.
    """
    if llm is None:
        return []
    models = [llm] if isinstance(llm, str) or not isinstance(llm, Sequence) else llm
    if not models:
        raise ValueError("`llm` is an empty list. Pass `None` to use no model.")
    # One back end for each name, so that a local model is loaded once.
    named = {model: _named(model, base_url, api_key) for model in models if isinstance(model, str)}
    if api_key and len({model.base_url for model in named.values() if isinstance(model, OpenAI)}) > 1:
        raise ValueError("One key was given for several providers. Set each provider's own variable instead.")
    return [named[model] if isinstance(model, str) else _given(model) for model in models]


def _given(model: Model) -> Backend:
    if isinstance(model, Backend):
        return model
    if not callable(model):
        raise TypeError(f"`llm` takes a name, a back end or a function, not {type(model).__name__}.")
    return Function(model)


def _named(model: str, base_url: str | None, api_key: str | None) -> Backend:
    prefix, colon, name = model.strip().partition(":")
    if prefix.lower() == "hf":
        return Transformers(name)
    if prefix.lower() in PROVIDERS:
        return OpenAI(name, provider=prefix.lower(), base_url=base_url, api_key=api_key)
    # "qwen3:8b" and "org/model" are not OpenAI's, and guessing would send it the user's data.
    if not base_url and ("/" in prefix or (colon and prefix != "ft")):
        prefixes = listing(f"{known}:" for known in [*PROVIDERS, "hf"])
        raise ValueError(f"Cannot tell who serves {model!r}. Start the name with one of {prefixes}.")
    return OpenAI(model.strip(), base_url=base_url, api_key=api_key)
