"""The chat completions format, and the providers that speak it."""

from dataclasses import dataclass
from typing import Any

from scllm.llm._backend import CUT_OFF, Reply, Request


@dataclass(frozen=True)
class Provider:
    """Where a provider is, and its quirks."""

    url: str
    key_variable: str | None = None
    price_list: str | None = None
    """Its name in `genai-prices`."""
    url_variable: str | None = None
    unsupported: frozenset[str] = frozenset({"top_k"})
    concurrency: int = 16


PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", "OPENAI_API_KEY", "openai", "OPENAI_BASE_URL"),
    "azure": Provider("", "AZURE_OPENAI_API_KEY", "azure", "AZURE_OPENAI_ENDPOINT"),
    # Its recent models take a temperature or top_p, not both.
    "anthropic": Provider(
        "https://api.anthropic.com/v1",
        "ANTHROPIC_API_KEY",
        "anthropic",
        unsupported=frozenset({"top_k", "top_p"}),
    ),
    "gemini": Provider("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY", "google"),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "openrouter", unsupported=frozenset()
    ),
    "deepseek": Provider("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY", "deepseek"),
    "ollama": Provider("http://localhost:11434/v1", url_variable="OLLAMA_HOST", concurrency=2),
}

SAMPLING = ("top_k", "top_p", "temperature")
# `max_completion_tokens` also counts a reasoning model's hidden thinking.
THINKING_TOKENS = 8192


def request_body(model: str, request: Request, unsupported: frozenset[str], options: dict[str, Any]) -> dict:
    """Build a request's body. The user's options override it, and `None` removes a parameter."""
    body = {"model": model, "messages": request.messages, "max_tokens": request.max_tokens}
    body |= {name: getattr(request, name) for name in SAMPLING if name not in unsupported} | options
    if "max_tokens" in unsupported or "max_completion_tokens" in options:
        body.pop("max_tokens")
        if "max_completion_tokens" not in unsupported:
            body.setdefault(
                "max_completion_tokens", options.get("max_tokens", request.max_tokens + THINKING_TOKENS)
            )
    return {name: value for name, value in body.items() if value is not None}


def error_text(body: Any) -> str:
    """Return the message of an error body, in any of the shapes that servers use."""
    while isinstance(body, list | dict) and body:
        inner = body[0] if isinstance(body, list) else body.get("error") or body.get("message")
        if not inner:
            break
        body = inner
    return " ".join(str(body).split())


def read_completion(body: Any) -> Reply:
    """Read a completion, in which any field may be missing or null."""
    try:
        usage = body.get("usage") or {}
        reply = Reply(
            prompt_tokens=int(usage.get("prompt_tokens") or 0),
            completion_tokens=int(usage.get("completion_tokens") or 0),
        )
        if body.get("error") or not body.get("choices"):
            reply.error = f"the server sent no completion: {error_text(body)}"
            return reply
        choice = body["choices"][0]
        message = choice.get("message") or {}
        content = message.get("content") or ""
        reply.text = (
            content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        )
        reply.reasoning = str(message.get("reasoning") or message.get("reasoning_content") or "")
        if choice.get("finish_reason") == "length":
            reply.error = CUT_OFF
        elif message.get("refusal") or choice.get("finish_reason") == "content_filter":
            reply.error = "the model refused to answer"
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
        return Reply(error="the server's reply is not a chat completion")
    return reply
