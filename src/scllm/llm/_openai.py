"""The back end for OpenAI, Azure and every compatible server."""

import os
import random
import re
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from scllm._utils.errors import listing
from scllm.llm._backend import (
    Backend,
    LLMError,
    Price,
    Reply,
    Request,
    Take,
    check_positive,
    serve_in_threads,
)
from scllm.llm._protocol import (
    PROVIDERS,
    SAMPLING,
    THINKING_TOKENS,
    error_text,
    read_completion,
    request_body,
)
from scllm.llm._usage import listed_price

if TYPE_CHECKING:
    import openai

_MAX_WAIT = 120
_BAD_KEY = re.compile(r"api.?key", re.IGNORECASE)
_BAD_MODEL = re.compile(
    r"model_not_found|(invalid|unknown|valid) model|model.{0,80}not (found|exist)", re.IGNORECASE
)


class OpenAI(Backend):
    """A model behind the OpenAI chat completions API, hosted or on your own server.

    Parameters
    ----------
    model
        The model's name; on Azure, the deployment's.
    base_url
        A server of your own, such as `"http://localhost:8000/v1"`. It gets no key but `api_key`.
    api_key
        By default read from the provider's variable, such as `OPENAI_API_KEY`, for the provider's
        own address only.
    provider
        One of `openai`, `azure`, `anthropic`, `gemini`, `openrouter`, `deepseek` and `ollama`.
    api_version
        Azure's API version; by default `OPENAI_API_VERSION`, else `2024-10-21`.
    concurrency
        How many requests run at once: 16 by default, 2 for Ollama.
    timeout
        Seconds to wait for one reply.
    max_retries
        How often a request is repeated after a rate limit, a server error or a lost connection.
    price
        US dollars per million prompt and completion tokens, in place of the listed price.
    options
        Parameters for every request, such as `{"reasoning_effort": "low"}`. They override the
        strategy's, and `None` removes one.
    """

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        provider: str = "openai",
        api_version: str | None = None,
        concurrency: int | None = None,
        timeout: float = 120,
        max_retries: int = 4,
        price: Price | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        if provider not in PROVIDERS:
            raise ValueError(f"Unknown provider {provider!r}. Choose from {listing(PROVIDERS)}.")
        if not model.strip():
            raise ValueError(f"Name a model, as in '{provider}:MODEL'.")
        check_positive(concurrency=concurrency, timeout=timeout)
        self.model, self.provider, self.name = model, provider, f"{provider}:{model}"
        known = PROVIDERS[provider]
        configured = os.environ.get(known.url_variable or "") or known.url
        self.base_url = _address(base_url or configured, provider)
        self._official = self.base_url == (configured.rstrip("/") if provider == "azure" else known.url)
        self._key = (api_key or (self._official and os.environ.get(known.key_variable or "")) or "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise ValueError("The API key holds a line break or another character that no key has.")
        self.api_version = None
        if provider == "azure":
            self.api_version = api_version or os.environ.get("OPENAI_API_VERSION") or "2024-10-21"
        self.concurrency = concurrency or known.concurrency
        self.timeout, self.max_retries, self.options = timeout, max_retries, dict(options or {})
        self._price = price
        self._unsupported = known.unsupported if self._official or provider != "openai" else frozenset()
        self._answered = False

    def identity(self) -> dict[str, Any]:
        """Return the address, model and options."""
        return {"url": self.base_url, "model": self.model, "options": self.options}

    def settings(self) -> dict[str, Any]:
        """Return the model, its options and the server's host: a path may hold a token."""
        return {**super().settings(), "url": self._host}

    @property
    def _host(self) -> str:
        return "://".join(urlsplit(self.base_url)[:2])

    def price(self) -> Price | None:
        """Return the given price, else the listed one at the provider's own address."""
        price_list = PROVIDERS[self.provider].price_list
        if self._price or not self._official:
            return self._price
        return listed_price(price_list, self.model) if price_list else (0.0, 0.0)

    def token_limit(self, request: Request) -> int:
        """Return the limit that is sent, which is higher for a reasoning model."""
        body = request_body(self.model, request, self._unsupported, self.options)
        return int(body.get("max_completion_tokens") or body.get("max_tokens") or THINKING_TOKENS)

    def serve(self, take: Take) -> None:
        """Send the jobs' requests concurrently."""
        from scllm.llm._http import connect

        variable = PROVIDERS[self.provider].key_variable
        if self._official and variable and not self._key:
            raise LLMError(f"{self.name} needs a key. Set {variable}, or use `llm=None`, which needs none.")
        official = self._official and self.provider == "openai"
        client = connect(
            self.base_url, self._key, self.timeout, official=official, api_version=self.api_version
        )
        self._answered = False
        serve_in_threads(
            take, lambda request: self._redacted(self._answer(client, request)), self.concurrency
        )
        # Left open after an error, so that the replies in flight still reach the cache.
        client.close()

    def _answer(self, client: "openai.OpenAI", request: Request) -> Reply:
        import httpx2
        import openai

        from scllm.llm._http import MAX_RESPONSE_BYTES, ResponseTooLarge

        retries = 0
        while True:
            body = request_body(self.model, request, self._unsupported, self.options)
            limit = self.token_limit(request)
            wait = 0.25 * 2**retries * (1 + random.SystemRandom().random())
            try:
                response = client.post("/chat/completions", body=body, cast_to=httpx2.Response)
                self._answered = True
                return read_completion(response.json())
            except (ValueError, RecursionError):
                return Reply(error=f"the reply of {self._host} is not JSON; does `base_url` end in /v1?")
            except openai.APIStatusError as error:
                self._answered = True
                self._check_fatal(error)
                reply = Reply(error=f"HTTP {error.status_code}: {error_text(error.body)}", final=True)
                if error.status_code in {400, 422} and self._adapt(body, reply.error):
                    if self.token_limit(request) == limit:
                        continue
                    # Back to the queue, which weighs the higher limit against the budget.
                    return replace(reply, final=False)
                if error.status_code < 500 and error.status_code not in {408, 409, 429}:
                    return reply
                wait = max(wait, _retry_after(error.response.headers))
            except (openai.APIConnectionError, ResponseTooLarge) as error:
                if isinstance(error.__cause__ or error, ResponseTooLarge):
                    return Reply(error=f"the reply is larger than {MAX_RESPONSE_BYTES >> 20} MiB", final=True)
                late = isinstance(error, openai.APITimeoutError)
                problem = f"did not answer within {self.timeout:g} s" if late else "could not be reached"
                fault = LLMError(
                    f"{self._host} {problem}. Check the address, and that the server is running."
                )
                if late and not self._answered:
                    raise fault from None
                reply = Reply(error=f"{self._host} {problem}", final=True, fault=fault)
            if retries >= self.max_retries or wait > _MAX_WAIT:
                return reply
            retries += 1
            time.sleep(wait)

    def _check_fatal(self, error: "openai.APIStatusError") -> None:
        """Raise if no request to this model can succeed."""
        status, details = error.status_code, f"{error.code} {error_text(error.body)}"
        if status in {401, 403} or (status == 400 and _BAD_KEY.search(details)):
            variable = PROVIDERS[self.provider].key_variable
            remedy = (
                f"Check the key in {variable} or `api_key`, and that it may use this model."
                if self._official
                else "Pass this server's key as `api_key`; keys in the environment are not sent to it."
            )
        elif status == 402 or "insufficient_quota" in details:
            remedy = "The account's quota or credit is used up. Add credit, or choose another model."
        elif status == 404 or (status == 400 and _BAD_MODEL.search(details)):
            remedy = f"Check the model name {self.model!r} and the address, which usually ends in /v1."
        elif status < 400:
            remedy = "Redirects are not followed. Pass the final address as `base_url`."
        else:
            return
        said = self._redacted(Reply(error=error_text(error.body))).error
        raise LLMError(f"{self._host} answered HTTP {status} ({said}). {remedy}") from None

    def _adapt(self, body: dict[str, Any], message: str) -> bool:
        """Stop sending the parameters that a server rejected, and tell whether there were any."""
        optional = {*SAMPLING, "max_tokens", "max_completion_tokens"} & body.keys() - self.options.keys()
        rejected = {name for name in optional if name in message}
        if re.search("context|too (large|long)", message, re.IGNORECASE):
            return False
        # Not every server says which parameter it minds, and top_k is the one outside the standard.
        self._unsupported |= rejected or optional & {"top_k"}
        return bool(rejected or "top_k" in optional)

    def _redacted(self, reply: Reply) -> Reply:
        """Remove the key from a reply, since servers echo it in errors."""

        def hide(text: str) -> str:
            # Local servers take dummy keys such as "x", which are also parts of words.
            return text.replace(self._key, "[key]") if len(self._key) >= 8 else text

        return replace(
            reply, text=hide(reply.text), reasoning=hide(reply.reasoning), error=hide(reply.error)[:300]
        )


def _address(url: str, provider: str) -> str:
    if not url:
        raise ValueError(
            "Azure needs an address: set AZURE_OPENAI_ENDPOINT, or pass `base_url` and `api_key`."
        )
    if provider == "ollama":
        # OLLAMA_HOST is often a bare host, with or without a port.
        url = url if "://" in url else f"http://{url}" + ("" if ":" in url else ":11434")
        url = url.rstrip("/").removesuffix("/v1") + "/v1"
    parts = urlsplit(url)
    if parts.username or parts.query:
        raise ValueError("`base_url` must hold no credentials or query. Pass a key as `api_key`.")
    if parts.scheme not in {"http", "https"} or not parts.hostname:
        raise ValueError("`base_url` must start with http:// or https://, as in 'http://localhost:8000/v1'.")
    return url.rstrip("/").removesuffix("/chat/completions")


def _retry_after(headers: Mapping[str, str]) -> float:
    from email.utils import parsedate_to_datetime

    value = headers.get("retry-after", "0")
    try:
        return float(value) if value[:1].isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError:
        return 0
