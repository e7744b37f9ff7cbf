"""An SDK client that sends only the intended credentials and reads only bounded replies."""

import time
from collections.abc import Iterator

import httpx2
import openai

MAX_RESPONSE_BYTES = 4 * 2**20
_NEUTRAL_HEADERS = {"host", "accept", "content-type", "content-length", "connection", "user-agent"}


class ResponseTooLarge(Exception):
    """A server sent more than any completion needs."""


class _Bounded(httpx2.SyncByteStream):
    """A body limited in size, and in time: the read timeout restarts with every byte."""

    def __init__(self, stream: httpx2.SyncByteStream, timeout: float) -> None:
        self.stream, self.deadline = stream, time.monotonic() + timeout

    def __iter__(self) -> Iterator[bytes]:
        size = 0
        for chunk in self.stream:
            size += len(chunk)
            if size > MAX_RESPONSE_BYTES:
                raise ResponseTooLarge
            if time.monotonic() > self.deadline:
                raise httpx2.ReadTimeout("The reply took too long.")
            yield chunk

    def close(self) -> None:
        self.stream.close()


def connect(
    url: str, key: str | None, timeout: float, *, official: bool, api_version: str | None
) -> openai.OpenAI:
    """Open a client for OpenAI itself if `official`, for Azure if `api_version`, else for any server."""

    def restrict(request: httpx2.Request) -> None:
        # The SDK adds OpenAI's organisation, project and custom headers from the environment.
        if not official:
            for name in set(request.headers) - _NEUTRAL_HEADERS:
                del request.headers[name]
            if key and api_version:
                request.headers["api-key"] = key
            elif key:
                request.headers["authorization"] = f"Bearer {key}"
        request.headers["accept-encoding"] = "identity"

    def bound(response: httpx2.Response) -> None:
        if isinstance(response.stream, httpx2.SyncByteStream):
            response.stream = _Bounded(response.stream, timeout)

    http = httpx2.Client(
        event_hooks={"request": [restrict], "response": [bound]},
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
        timeout=httpx2.Timeout(timeout, connect=min(timeout, 5)),
    )
    if api_version:
        return openai.AzureOpenAI(
            azure_endpoint=url,
            api_version=api_version,
            api_key=key or "none",
            max_retries=0,
            http_client=http,
        )
    return openai.OpenAI(base_url=url, api_key=key or "none", max_retries=0, http_client=http)
