"""What every back end receives, returns and implements."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from threading import Thread
from typing import Any, Protocol

Message = dict[str, str]
"""A chat message, with the keys `role` and `content`."""

Price = tuple[float, float]

MAX_REPLY_CHARACTERS = 500_000
CUT_OFF = "the reply was cut off at the token limit"
# Control characters and lone surrogates cannot be written to HDF5 or xlsx.
_UNSTORABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff]")


class LLMError(RuntimeError):
    """A model cannot be used until the user acts; the message says how."""


@dataclass(frozen=True)
class Request:
    """One request to a model. Settings left at `None` are not sent."""

    messages: list[Message]
    max_tokens: int = 1024
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    sample: int = 0
    """Tells repeated samples of one prompt apart."""
    choices: tuple[str, ...] = ()
    """Replies whose likelihood is wanted in place of free text."""
    attempt: int = 0
    """The number of unusable replies so far."""


@dataclass
class Reply:
    """A model's answer to one request, or the reason that there is none."""

    text: str = ""
    reasoning: str = ""
    """Thinking that the model kept apart from its answer."""
    likelihoods: list[float] = field(default_factory=list)
    """The log-likelihood of each of the request's choices."""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    error: str = ""
    final: bool = False
    """Asking again would not help."""
    fault: Exception | None = None
    """Set when the model was not reached, and raised if that holds for the whole run."""

    def cleaned(self) -> "Reply":
        """Return the reply with `<think>` blocks moved out of the text, and an error if nothing is left."""
        if len(self.text) + len(self.reasoning) > MAX_REPLY_CHARACTERS:
            error = f"the reply is longer than {MAX_REPLY_CHARACTERS:,} characters"
            return replace(self, text="", reasoning="", error=error, final=True)
        thought, _, text = re.sub("(</?think)ing>", r"\1>", self.text).rpartition("</think>")
        text, _, unfinished = text.partition("<think>")
        reasoning = f"{self.reasoning}\n{re.sub('</?think>', '', thought)}{unfinished}"
        text, reasoning, error = (_UNSTORABLE.sub("", part).strip() for part in (text, reasoning, self.error))
        empty = "" if text or self.likelihoods else "the reply was empty"
        return replace(self, text=text, reasoning=reasoning, error=error or empty)


class Job(Protocol):
    """A request that waits for its reply."""

    key: str
    """The same for every attempt at one question."""
    request: Request

    def finish(self, reply: Reply) -> None:
        """Deliver the reply."""


Take = Callable[[], Job | None]


class Backend(ABC):
    """A source of replies."""

    name: str
    """How results and messages refer to the model."""
    max_attempts: int = 3
    """How often a request is made before its unusable replies count as a failure."""
    longer_retries: bool = True
    """Whether a reply that was cut off is asked for again with twice the tokens."""
    scores_choices: bool = False
    """Whether replies carry the likelihood of `Request.choices`."""
    chat: bool = True
    """False for a plain causal model, which continues the text of the messages."""

    @abstractmethod
    def serve(self, take: Take) -> None:
        """Answer jobs until `take`, which is thread-safe, has none left. Finishing a job may add one."""

    def identity(self) -> dict[str, Any] | None:
        """Return all besides the request that shapes a reply, or `None` if replies must not be cached."""
        return None

    def settings(self) -> dict[str, Any]:
        """Return what a result records about the model. Never a key."""
        return {"name": self.name, **(self.identity() or {})}

    def price(self) -> Price | None:
        """Return US dollars per million prompt and completion tokens, or `None` if unknown."""
        return None

    def token_limit(self, request: Request) -> int:
        """Return the most completion tokens that a request can be billed for."""
        return request.max_tokens

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


def serve_in_threads(take: Take, answer: Callable[[Request], Reply], n_threads: int) -> None:
    """Answer jobs concurrently, and raise the first error as soon as it happens."""
    errors: list[BaseException] = []

    def work() -> None:
        try:
            while not errors and (job := take()):
                job.finish(answer(job.request))
        except BaseException as error:  # noqa: BLE001  Raised again in the caller's thread.
            errors.append(error)

    if n_threads == 1:
        work()
    else:
        # An executor would make Ctrl-C, and the interpreter's exit, wait for the slowest request.
        threads = [Thread(target=work, daemon=True) for _ in range(n_threads)]
        for thread in threads:
            thread.start()
        while not errors and any(thread.is_alive() for thread in threads):
            time.sleep(0.005)
    if errors:
        raise errors[0]


def check_positive(**values: float | None) -> None:
    """Reject settings that are zero or negative."""
    for name, value in values.items():
        if value is not None and not value > 0:
            raise ValueError(f"`{name}` must be positive, not {value!r}.")


class Function(Backend):
    """Any Python function as a model.

    Parameters
    ----------
    function
        Takes a list of chat messages and returns the reply as text.
    cache_as
        A name under which replies are cached; change it when the function changes.
        Without one nothing is cached, as nothing else tells two functions apart.
    concurrency
        How many calls run at once, in threads. Use 1 for a function that is not thread-safe.
    """

    def __init__(
        self, function: Callable[[list[Message]], str], *, cache_as: str | None = None, concurrency: int = 8
    ) -> None:
        check_positive(concurrency=concurrency)
        self.function, self.cache_as, self.concurrency = function, cache_as, concurrency
        self.name = f"function:{cache_as or getattr(function, '__name__', type(function).__name__)}"

    def identity(self) -> dict[str, Any] | None:
        """Return the name to cache under, if there is one."""
        return {"function": self.cache_as} if self.cache_as else None

    def serve(self, take: Take) -> None:
        """Call the function once for each job."""
        serve_in_threads(take, self._answer, self.concurrency)

    def _answer(self, request: Request) -> Reply:
        try:
            text = self.function([dict(message) for message in request.messages])
        except Exception as error:  # noqa: BLE001  One failed call must not cost the other replies.
            # The message may hold the function's own credentials, so results record only its type.
            return Reply(error=f"the function raised {type(error).__name__}", fault=error)
        if not isinstance(text, str | None):
            raise TypeError(f"`llm` must return text, but {self.name} returned {type(text).__name__}.")
        return Reply(text or "")
