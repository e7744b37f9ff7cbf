"""BERTScore (Zhang et al., 2020): F1 of the best matches between two texts' token embeddings."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from scllm._utils.errors import require
from scllm.llm import LLMError

# The layers that the method's authors chose. Other encoders are read at their last.
_LAYERS = {"roberta-large": 17, "roberta-base": 10, "bert-base-uncased": 9, "distilbert-base-uncased": 5}
_MAX_TOKENS = 512


class BertScore:
    """Scores answers against references with an encoder, without idf weights or rescaling."""

    def __init__(self, model: str) -> None:
        require("local", "torch", "transformers")
        from transformers import AutoModel, AutoTokenizer

        try:
            self.tokenizer: Any = AutoTokenizer.from_pretrained(model)
            self.encoder: Any = AutoModel.from_pretrained(model).eval()
        except (OSError, ValueError) as error:
            raise LLMError(f"Could not load the encoder {model!r}: {error}") from error
        self.layer = _LAYERS.get(model.rpartition("/")[2], -1)

    def __call__(self, answers: Sequence[str], references: Sequence[str]) -> np.ndarray:
        """Return each pair's F1, from 0 to 100."""
        return np.array([self._f1(*pair) for pair in zip(answers, references, strict=True)])

    def _f1(self, answer: str, reference: str) -> float:
        (own, own_words), (true, true_words) = self._embed(answer), self._embed(reference)
        if not (own_words.any() and true_words.any()):
            return 0.0
        cosines = own @ true.T
        precision, recall = cosines.max(1)[own_words].mean(), cosines.max(0)[true_words].mean()
        return float(200 * precision * recall / (precision + recall))

    def _embed(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        """Return unit vectors for a text's tokens, and which tokens are the text's own."""
        import torch

        tokens = self.tokenizer(
            text,
            truncation=True,
            max_length=_MAX_TOKENS,
            return_tensors="pt",
            return_special_tokens_mask=True,
        )
        words = tokens.pop("special_tokens_mask")[0].numpy() == 0
        with torch.inference_mode():
            vectors = self.encoder(**tokens, output_hidden_states=True).hidden_states[self.layer][0]
        return torch.nn.functional.normalize(vectors.float(), dim=1).numpy(), words
