"""Batched generation and likelihoods for a causal model.

`generate` in transformers computes every row until the longest reply ends. Here a row leaves the
batch when it ends, and the start that all prompts share is computed once.
"""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

import torch
from jinja2 import TemplateError
from transformers import AutoModelForCausalLM, AutoTokenizer

from scllm.llm._backend import CUT_OFF, LLMError, Message, Reply, Request
from scllm.llm._cache import request_key
from scllm.llm._kv_cache import make_roomy


class LocalModel:
    """A loaded model and its tokenizer."""

    def __init__(
        self, name: str, revision: str | None, device: str | None, dtype: str | None, *, chat: bool
    ) -> None:
        accelerator = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
        self.device = torch.device(device or accelerator or "cpu")
        # Most CPUs only emulate half precision.
        dtype = dtype or ("float32" if self.device.type == "cpu" else "auto")
        try:
            self.tokenizer: Any = AutoTokenizer.from_pretrained(name, revision=revision)
            self.model: Any = AutoModelForCausalLM.from_pretrained(name, revision=revision, dtype=dtype)
        except (OSError, ValueError) as error:
            raise LLMError(f"Could not load the model {name!r}: {error}") from error
        if chat and not self.tokenizer.chat_template:
            raise LLMError(
                f"{name!r} has no chat template. Use `scllm.llm.Transformers({name!r}, chat=False)`."
            )
        self.model.to(self.device).eval()
        self.chat = chat
        self.context = getattr(self.model.config.get_text_config(), "max_position_embeddings", 1 << 20)
        ends = self.model.generation_config.eos_token_id
        self.ends = {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}

    def _encode(self, messages: list[Message]) -> list[int]:
        if not self.chat:
            return self.tokenizer("\n".join(message["content"] for message in messages))["input_ids"]
        # Text that spells a special token would otherwise end the user's turn.
        for token in self.tokenizer.all_special_tokens:
            messages = [{**m, "content": m["content"].replace(token, " ".join(token))} for m in messages]
        options = {"add_generation_prompt": True, "enable_thinking": False}
        try:
            return self.tokenizer.apply_chat_template(messages, **options)["input_ids"]
        except TemplateError:
            folded = [{"role": "user", "content": "\n\n".join(message["content"] for message in messages)}]
            return self.tokenizer.apply_chat_template(folded, **options)["input_ids"]

    def _too_long(self, n_tokens: int) -> Reply:
        error = f"the prompt of {n_tokens:,} tokens does not fit the model's context of {self.context:,}"
        return Reply(error=error, final=True)

    def _prefill(self, rows: Sequence[list[int]], keep: int) -> tuple[torch.Tensor, Any, torch.Tensor]:
        """Return the logits at each row's last `keep` positions, the key–value cache and its mask."""
        common = sum(1 for _ in takewhile(lambda tokens: len(set(tokens)) == 1, zip(*rows, strict=False)))
        shared = max(0, min(common, min(map(len, rows)) - keep)) if len(rows) > 1 else 0
        if getattr(self.model.config.get_text_config(), "sliding_window", None):
            shared = 0  # Padding after the shared start would use up part of the window.
        width = max(map(len, rows))
        ids = [row[:shared] + [0] * (width - len(row)) + row[shared:] for row in rows]
        real = [[1] * shared + [0] * (width - len(row)) + [1] * (len(row) - shared) for row in rows]
        tokens, mask = torch.tensor(ids, device=self.device), torch.tensor(real, device=self.device)
        cache = None
        if shared:
            cache = self._forward(tokens[:1, :shared], mask[:1, :shared], None).cache
            cache.reorder_cache(torch.zeros(len(rows), dtype=torch.long, device=self.device))
        output = self._forward(tokens[:, shared:], mask, cache, keep)
        return output.logits, output.cache, mask

    def _forward(self, tokens: torch.Tensor, mask: torch.Tensor, cache: Any, keep: int = 1) -> Any:
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        with torch.inference_mode():
            return self.model(
                tokens,
                attention_mask=mask,
                position_ids=positions,
                cache=cache,
                use_cache=True,
                logits_to_keep=keep,
            )

    def score(self, request: Request) -> Reply:
        """Return the log-likelihood of each choice as the model's whole reply."""
        prompt = self._encode(request.messages)
        texts = [choice if self.chat else f" {choice}." for choice in request.choices]
        end = [self.tokenizer.eos_token_id] if self.chat else []
        choices = [ids + end for ids in self.tokenizer(texts, add_special_tokens=False)["input_ids"]]
        longest = max(map(len, choices))
        if len(prompt) + longest > self.context:
            return self._too_long(len(prompt))
        # Filled on the right, where a causal model cannot see it.
        rows = [(prompt + ids + [0] * (longest - len(ids)))[:-1] for ids in choices]
        scores = self._prefill(rows, longest)[0].float().log_softmax(-1)
        likelihoods = [
            float(row[range(len(ids)), ids].sum()) for row, ids in zip(scores, choices, strict=True)
        ]
        return Reply(likelihoods=likelihoods, prompt_tokens=len(prompt))

    def generate(
        self, requests: Sequence[Request], max_tokens: int | None, seed: int
    ) -> Iterator[tuple[int, Reply]]:
        """Yield each request's position and reply as soon as it is complete."""
        prompts = [self._encode(request.messages) for request in requests]
        yield from ((i, self._too_long(len(p))) for i, p in enumerate(prompts) if len(p) >= self.context)
        active = [i for i, prompt in enumerate(prompts) if len(prompt) < self.context]
        if not active:
            return
        # A generator for each request makes its reply independent of the rest of the batch.
        generators = [
            torch.Generator().manual_seed(int(request_key({"seed": seed}, r)[:15], 16)) for r in requests
        ]
        written: list[list[int]] = [[] for _ in requests]
        logits, cache, mask = self._prefill([prompts[i] for i in active], 1)
        make_roomy(cache)
        while True:
            going = []
            for row, i in enumerate(active):
                written[i].append(_sample(logits[row, -1], requests[i], generators[i]))
                limit = min(max_tokens or requests[i].max_tokens, self.context - len(prompts[i]))
                ended = written[i][-1] in self.ends or self._line_ended(written[i])
                if ended or len(written[i]) >= limit:
                    text = self.tokenizer.decode(written[i], skip_special_tokens=True)
                    counts: Any = {"prompt_tokens": len(prompts[i]), "completion_tokens": len(written[i])}
                    yield i, Reply(text, error="" if ended else CUT_OFF, **counts)
                else:
                    going.append(row)
            if not going:
                return
            if len(going) < len(active):
                rows = torch.tensor(going, device=self.device)
                cache.reorder_cache(rows)
                active, mask = [active[row] for row in going], mask[rows]
            mask = torch.nn.functional.pad(mask, (0, 1), value=1)
            tokens = torch.tensor([written[i][-1:] for i in active], device=self.device)
            logits = self._forward(tokens, mask, cache).logits

    def _line_ended(self, written: list[int]) -> bool:
        """Tell whether a completion model, which has no end of turn, has finished a line or sentence."""
        if self.chat:
            return False
        text = self.tokenizer.decode(written).lstrip()
        return "\n" in text or text.endswith(".")


def _sample(logits: torch.Tensor, request: Request, generator: torch.Generator) -> int:
    if not request.temperature:
        return int(logits.argmax())
    top, tokens = logits.float().topk(min(request.top_k or 50, len(logits)))
    chances = (top.cpu() / request.temperature).softmax(0)
    chances[chances.cumsum(0) - chances >= (request.top_p or 1)] = 0
    return int(tokens[int(torch.multinomial(chances, 1, generator=generator))])
