"""The back end for local models."""

from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scllm._utils.errors import require
from scllm.llm._backend import Backend, Price, Take, check_positive

if TYPE_CHECKING:
    from scllm.llm._decoding import LocalModel


class Transformers(Backend):
    """A causal language model that runs in this process, in batches. Needs the `local` extra.

    Parameters
    ----------
    model
        A name on the Hugging Face Hub, or a folder. It is loaded at the first request that the
        cache cannot answer.
    revision
        A branch, tag or commit on the Hub.
    device
        A torch device; by default the GPU if there is one.
    dtype
        A torch dtype's name; by default `float32` on a CPU and the saved one on a GPU.
    batch_size
        How many replies are generated at once.
    max_tokens
        The longest reply, in place of the strategy's limit.
    chat
        `False` for a completion model such as Cell2Sentence, which gets its prompt as plain text.
    choose
        Whether the grounded strategy picks a candidate by likelihood, which always gives a valid
        label. `False` lets a capable model reason in free text.
    seed
        Seeds sampling, without touching torch's global state.
    """

    # A small model that reaches the limit is looping, and would only loop for longer.
    longer_retries = False

    def __init__(
        self,
        model: str,
        *,
        revision: str | None = None,
        device: str | None = None,
        dtype: str | None = None,
        batch_size: int = 16,
        max_tokens: int | None = None,
        chat: bool = True,
        choose: bool = True,
        seed: int = 0,
    ) -> None:
        require("local", "torch", "transformers")
        check_positive(batch_size=batch_size, max_tokens=max_tokens)
        if not str(model).strip():
            raise ValueError("Name a model, as in 'hf:HuggingFaceTB/SmolLM2-135M-Instruct'.")
        self.model, self.name, self.revision = str(model), f"hf:{model}", revision
        self.device, self.dtype, self.batch_size, self.max_tokens = device, dtype, batch_size, max_tokens
        self.chat, self.scores_choices, self.seed = chat, choose, seed

    def identity(self) -> dict[str, Any]:
        """Return the model and all that shapes its replies; for a folder, also the state of its files."""
        folder = Path(self.model)
        files = [
            (f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in sorted(folder.glob("*")) if f.is_file()
        ]
        names = ("model", "revision", "dtype", "max_tokens", "chat", "seed")
        return {name: getattr(self, name) for name in names} | ({"files": files} if files else {})

    def price(self) -> Price:
        """Return zero: the model runs here."""
        return 0.0, 0.0

    @cached_property
    def _loaded(self) -> "LocalModel":
        from scllm.llm._decoding import LocalModel

        return LocalModel(self.model, self.revision, self.device, self.dtype, chat=self.chat)

    def serve(self, take: Take) -> None:
        """Score each job that has choices, and generate the other replies in batches."""
        while jobs := list(islice(iter(take, None), self.batch_size)):
            for job in jobs:
                if job.request.choices:
                    job.finish(self._loaded.score(job.request))
            if free := [job for job in jobs if not job.request.choices]:
                requests = [job.request for job in free]
                for position, reply in self._loaded.generate(requests, self.max_tokens, self.seed):
                    free[position].finish(reply)
