"""Ask many questions: through the cache, with bounded retries, within a budget."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from threading import Condition, Lock
from typing import Any

import pandas as pd
from tqdm import tqdm

from scllm._utils.errors import warn
from scllm.llm._backend import CUT_OFF, Backend, Reply, Request, check_positive
from scllm.llm._cache import Cache, request_key
from scllm.llm._usage import Plan, Usage, cost_of, estimate_prompt, estimate_tokens, format_cost

PLACEHOLDER = "<the model's earlier reply>"
# After this many requests in a row have not reached the model, the rest are not tried.
_MAX_FAULTS = 24


@dataclass(frozen=True)
class Question:
    """A request, and what counts as an answer to it."""

    request: Request
    accept: Callable[[str], object] = bool
    """Returns a true value for a usable reply. Only usable replies are cached."""
    reminder: str = ""
    """Added to the prompt after a reply that was not accepted."""
    expected_tokens: int = 200
    """The usual length of a reply, for dry runs."""
    keep_cut_off: bool = False
    """Whether a reply that hit the token limit counts as it is, once a longer one cannot be had."""


class Run:
    """The requests of one call, which share a record of usage and a spending limit.

    Parameters
    ----------
    max_cost
        US dollars. A request is not sent if its longest possible reply could exceed this.
    dry_run
        Send nothing, and record the requests for :meth:`plan`.
    """

    def __init__(self, *, max_cost: float | None = None, dry_run: bool = False) -> None:
        check_positive(max_cost=max_cost)
        self.max_cost, self.dry_run = max_cost, dry_run
        self.usage = Usage()
        self.cache = Cache()
        self._planned: list[tuple[Any, ...]] = []
        self._warned = False

    def ask(self, backend: Backend, questions: Sequence[Question], *, title: str = "Asking") -> list[Reply]:
        """Return one reply for each question, in order. A reply that failed has its `error` set.

        Parameters
        ----------
        backend
            The model to ask.
        questions
            What to ask. Identical requests are sent once.
        title
            Shown beside the progress bar.
        """
        identity = backend.identity()
        keys = [request_key(identity, question.request) for question in questions]
        replies: dict[str, Reply] = {}
        open_questions: dict[str, Question] = {}
        for key, question in dict(zip(keys, questions, strict=True)).items():
            stored = self.cache.get(key) if identity else None
            if stored and _usable(question, stored):
                replies[key] = stored
            else:
                open_questions[key] = question
        self.usage.cached += len(replies)
        if self.dry_run:
            replies |= {key: self._note(backend, question) for key, question in open_questions.items()}
        elif open_questions:
            replies |= self._send(backend, open_questions, title, have_replies=bool(replies))
        return [replies[key] for key in keys]

    def plan(self) -> Plan:
        """Return what a dry run would have sent."""
        columns = ["model", "messages", "prompt_tokens", "completion_tokens", "cost"]
        return Plan(pd.DataFrame(self._planned, columns=columns), self.usage.cached)

    def _note(self, backend: Backend, question: Question) -> Reply:
        request = question.request
        tokens = estimate_prompt(request), 0 if request.choices else question.expected_tokens
        if any(PLACEHOLDER in message["content"] for message in request.messages):
            tokens = tokens[0] + self._planned[0][3], tokens[1]
        self._planned.append((backend.name, request.messages, *tokens, cost_of(backend.price(), *tokens)))
        return Reply(PLACEHOLDER, likelihoods=[0.0] * len(request.choices))

    def _send(
        self, backend: Backend, questions: dict[str, Question], title: str, *, have_replies: bool
    ) -> dict[str, Reply]:
        if self.max_cost is not None and backend.price() is None:
            raise ValueError(
                f"`max_cost` cannot be kept, because the price of {backend.name} is unknown. "
                "Give the back end a `price`, as in `scllm.llm.OpenAI(model, price=(2.5, 10))`."
            )
        start = time.perf_counter()
        with tqdm(total=len(questions), desc=f"{title} {backend.name}", delay=1, leave=False) as bar:
            queue = _Queue(self, backend, questions, bar)
            try:
                backend.serve(queue.take)
            finally:
                queue.close()
                self.usage.seconds += time.perf_counter() - start
        if queue.fault and not (queue.reached or have_replies):
            raise queue.fault
        if self.cache.write_error and not self._warned:
            self._warned = True
            warn(f"Replies could not be cached ({self.cache.write_error}). Change SCLLM_CACHE_DIR.")
        return {key: queue.replies.get(key) or Reply(error=queue.stopped) for key in questions}


def _usable(question: Question, reply: Reply) -> bool:
    return not reply.error and bool(reply.likelihoods or question.accept(reply.text))


@dataclass
class _Job:
    queue: "_Queue"
    key: str
    question: Question
    request: Request
    attempt: int = 1
    reserved: float = 0.0

    def finish(self, reply: Reply) -> None:
        self.queue.finish(self, reply.cleaned())

    def retry(self, reply: Reply) -> "_Job":
        """Ask again, changed so that a deterministic model need not repeat itself."""
        request = replace(self.request, attempt=self.attempt)
        if reply.error == CUT_OFF and self.queue.backend.longer_retries:
            request = replace(request, max_tokens=2 * request.max_tokens)
        elif reply.text and not reply.error and self.question.reminder:
            *earlier, last = self.question.request.messages
            reminded = {**last, "content": f"{last['content']}\n\n{self.question.reminder}"}
            request = replace(request, messages=[*earlier, reminded])
        return replace(self, request=request, attempt=self.attempt + 1)


class _Queue:
    """Hands jobs to a back end's threads and collects their replies."""

    def __init__(self, run: Run, backend: Backend, questions: dict[str, Question], bar: tqdm) -> None:
        self.run, self.backend, self.bar = run, backend, bar
        self.caches = backend.identity() is not None
        self.waiting = deque(
            _Job(self, key, question, question.request) for key, question in questions.items()
        )
        self.replies: dict[str, Reply] = {}
        self.fault: Exception | None = None
        self.reached = False
        self.stopped = "the run was stopped"
        self._faults = self._in_flight = 0
        self._reserved = 0.0
        self._changed, self._reading, self._closed = Condition(), Lock(), False

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def take(self) -> _Job | None:
        with self._changed:
            while self.waiting and not self._closed:
                job = self.waiting[0]
                if not self._blocked(job):
                    self._in_flight += 1
                    self._reserved += job.reserved
                    return self.waiting.popleft()
                if not self._in_flight:
                    break
                # A reply in flight may free part of the budget, or show that the model is there.
                self._changed.wait()
            return None

    def _blocked(self, job: _Job) -> bool:
        if self._faults >= _MAX_FAULTS:
            self.stopped = "not asked, because the model had stopped answering"
            return True
        if self.run.max_cost is None:
            return False
        # Half as much again, in case the prompt splits into more tokens than estimated.
        tokens = estimate_prompt(job.request) * 3 // 2, self.backend.token_limit(job.request)
        job.reserved = cost_of(self.backend.price(), *tokens)
        self.stopped = f"not asked, to stay within the spending limit of {format_cost(self.run.max_cost)}"
        return self.run.usage.cost + self._reserved + job.reserved > self.run.max_cost

    def finish(self, job: _Job, reply: Reply) -> None:
        longest = job.attempt >= self.backend.max_attempts or not self.backend.longer_retries
        if reply.error == CUT_OFF and reply.text and longest and job.question.keep_cut_off:
            reply = replace(reply, error="")
        # One at a time, or each thread would load the tables that reading a reply needs.
        with self._reading:
            usable = _usable(job.question, reply)
        if usable and self.caches:
            self.run.cache.put(job.key, reply)
        with self._changed:
            self._in_flight -= 1
            self._reserved -= job.reserved
            self._count(job, reply)
            self._faults = self._faults + 1 if reply.fault else 0
            self.fault = self.fault or reply.fault
            self.reached = self.reached or not reply.fault
            error = "" if usable else reply.error or f"the reply could not be read: {reply.text[:200]!r}"
            self.replies[job.key] = replace(reply, error=error)
            if usable or reply.final or job.attempt >= self.backend.max_attempts:
                self.bar.update()
            else:
                self.waiting.append(job.retry(reply))
            self._changed.notify_all()

    def _count(self, job: _Job, reply: Reply) -> None:
        usage = self.run.usage
        usage.requests += 1
        if reply.prompt_tokens or reply.text or reply.error == CUT_OFF:
            prompt = reply.prompt_tokens or estimate_prompt(job.request)
            completion = reply.completion_tokens or (0 if reply.likelihoods else estimate_tokens(reply.text))
            usage.prompt_tokens += prompt
            usage.completion_tokens += completion
            usage.cost += cost_of(self.backend.price(), prompt, completion)
