"""The back end for batch jobs: requests go out in one file and replies come back in another."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from scllm._utils.files import StrPath, atomic
from scllm.llm._backend import Backend, Job, LLMError, Price, Reply, Take
from scllm.llm._protocol import error_text, read_completion, request_body

_MAX_LINE_BYTES = 4 * 2**20


class BatchPending(LLMError):
    """Requests were written to a batch file. Run the batch, then repeat the call."""


class BatchFile(Backend):
    """A model that is run as a batch job, such as OpenAI's Batch API or `vllm run-batch`.

    A call writes its open requests in OpenAI's batch format and raises :class:`BatchPending`.
    Once the job's output is saved as `results`, the same call reads it and goes on. Replies that
    were read stay in the reply cache, so each round may overwrite the results of the last. A request
    that fails in three rounds is given up until `results` is deleted.

    Parameters
    ----------
    model
        The model's name, as the batch runner knows it.
    requests
        The JSONL file to write.
    results
        The JSONL file to read; by default `requests` with the suffix `.results.jsonl`.
    price
        US dollars per million prompt and completion tokens, for the record of usage and dry runs.
    options
        Parameters for every request. They override the strategy's, and `None` removes one.
        A reasoning model needs `{"max_completion_tokens": 8000, "temperature": None, "top_p": None}`.
    """

    def __init__(
        self,
        model: str,
        requests: StrPath = "scllm_batch.jsonl",
        results: StrPath | None = None,
        *,
        price: Price | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.model, self.name, self.options, self._price = model, f"batch:{model}", dict(options or {}), price
        self.requests = Path(requests)
        self.results = Path(results) if results else self.requests.with_suffix(".results.jsonl")
        if self.requests.resolve() == self.results.resolve():
            raise ValueError("`requests` and `results` must be different files.")

    def identity(self) -> dict[str, Any]:
        """Return the model and options."""
        return {"batch": self.model, "options": self.options}

    def price(self) -> Price | None:
        """Return the given price."""
        return self._price

    def serve(self, take: Take) -> None:
        """Finish the jobs that have results, and write out the rest."""
        lines = sorted(self._read(), key=lambda line: line[1]) if self.results.exists() else []
        latest = {question: (attempt, reply) for question, attempt, reply in lines}
        pending: dict[str, Job] = {}
        while job := take():
            # A later attempt's result also stands for the earlier ones, which it may have overwritten.
            attempt, reply = latest.get(job.key[:48], (-1, Reply()))
            if attempt >= job.request.attempt:
                job.finish(reply)
            else:
                pending[f"{job.key[:48]}-{job.request.attempt}"] = job
        if pending:
            self._write(pending)
            raise BatchPending(
                f"Wrote {len(pending):,} requests to {self.requests}. Run that batch, save its output as "
                f"{self.results}, and repeat this call."
            )

    def _write(self, jobs: dict[str, Job]) -> None:
        with atomic(self.requests) as draft, draft.open("w") as file:
            for custom_id, job in jobs.items():
                body = request_body(self.model, job.request, frozenset({"top_k"}), self.options)
                line = {"custom_id": custom_id, "method": "POST", "url": "/v1/chat/completions", "body": body}
                print(json.dumps(line), file=file)

    def _read(self) -> Iterator[tuple[str, int, Reply]]:
        with self.results.open("rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES), b""), 1):
                if not line.strip():
                    continue
                try:
                    result = json.loads(line)
                    response = result["response"] if "error" not in result else result.get("response")
                    reply = read_completion((response or {}).get("body") or {"error": error_text(result)})
                    question, _, attempt = result["custom_id"].partition("-")
                except (ValueError, LookupError, TypeError, AttributeError):
                    raise ValueError(
                        f"Line {number} of {self.results} is not a batch result: a JSON object of at most "
                        f"{_MAX_LINE_BYTES >> 20} MiB with `custom_id` and `response`."
                    ) from None
                reply.error = reply.error[:300]
                yield question, int(attempt) if attempt.isdecimal() else 0, reply
