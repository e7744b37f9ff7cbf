"""SOAR's cleansing and its nine lexical metrics."""

import re
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from scllm._utils.errors import warn

METRICS = ["rouge1", "rouge2", "rougeL", "meteor", "bleu1", "bleu2", "bleu", "exact_match", "f1"]
MEANS = ["rouge1", "rouge2", "rougeL", "meteor", "exact_match", "f1"]
"""The metrics that are means over items. BLEU is computed from the sums of `COUNTS`."""
COUNTS = ["matches1", "matches2", "ngrams1", "ngrams2", "reference_length"]

_13A = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"([{-~\[-` -&(-+:-@/])", r" \1 "),
        (r"(\D)([.,])", r"\1 \2 "),
        (r"([.,])(\D)", r" \1 \2"),
        (r"(\d)-", r"\1 - "),
    )
]
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def score(predictions: Iterable[str | None], references: Iterable[Sequence[str] | str]) -> pd.Series:
    """Compute SOAR's metrics.

    Answers are cleansed as in the paper: cut at the first newline, comma or full stop, stripped of
    quotes, colons and asterisks, and made singular. METEOR needs nltk's WordNet, and is NaN without.

    Parameters
    ----------
    predictions
        Raw answers. A missing one counts as empty.
    references
        For each answer, the names that are accepted.

    Returns
    -------
    Scores from 0 to 100, indexed `rouge1`, `rouge2`, `rougeL`, `meteor`, `bleu1`, `bleu2`, `bleu`,
    `exact_match` and `f1`.

    Examples
    --------
    >>> scllm.bench.score(["B cells."], [["B cell", "B lymphocyte"]])["exact_match"]
    100.0
    """
    items = item_statistics([cleanse(answer) for answer in predictions], references)
    return pd.Series(aggregate(items.to_numpy().mean(0)), METRICS)


def cleanse(answer: object) -> str:
    """Apply SOAR's cleansing, which damages real names and so is for scoring only."""
    text = re.split(r"[\n,.]", answer.lstrip(), maxsplit=1)[0] if isinstance(answer, str) else ""
    return " ".join(map(_singular, re.sub(r"[\"':*]", " ", text).split()))


@lru_cache(maxsize=1 << 16)
def _singular(word: str) -> str:
    return _inflect().singular_noun(word) or word


@cache
def _inflect() -> Any:
    import inflect

    return inflect.engine()


def item_statistics(predictions: Iterable[str], references: Iterable[Sequence[str] | str]) -> pd.DataFrame:
    """Return each item's `MEANS`, from 0 to 100, and `COUNTS`. Nothing is cleansed here."""
    answers = [answer.lower() for answer in predictions]
    accepted = [_names(names) for names in references]
    if len(answers) != len(accepted) or not answers:
        raise ValueError(
            f"Got {len(answers)} predictions for {len(accepted)} references; need as many, and some."
        )
    if () in accepted:
        raise ValueError(f"Item {accepted.index(())} has no reference name.")
    scorer = _Scorer()
    distinct = {pair: scorer.statistics(*pair) for pair in set(zip(answers, accepted, strict=True))}
    return pd.DataFrame(
        [distinct[pair] for pair in zip(answers, accepted, strict=True)], columns=MEANS + COUNTS
    )


def _names(names: Sequence[str] | str) -> tuple[str, ...]:
    listed = [names] if isinstance(names, str) else names
    return tuple(dict.fromkeys(name.lower() for name in listed if isinstance(name, str) and name.strip()))


def aggregate(means: np.ndarray) -> np.ndarray:
    """Turn means of `MEANS + COUNTS`, on the last axis, into `METRICS`."""
    rouge1, rouge2, rouge_l, meteor, exact, f1, hits1, hits2, length, pairs, shortest = np.moveaxis(
        means, -1, 0
    )
    bleu1, bleu2 = 100 * hits1 / np.maximum(length, 1e-12), 100 * hits2 / np.maximum(pairs, 1e-12)
    brevity = np.exp(np.minimum(0, 1 - shortest / np.maximum(length, 1e-12)))
    bleu = brevity * np.sqrt(bleu1 * bleu2)
    return np.stack([rouge1, rouge2, rouge_l, meteor, bleu1, bleu2, bleu, exact, f1], -1)


class _Memo:
    """Stands in for a stemmer, tokenizer or WordNet, since the same few words recur."""

    def __init__(self, **methods: Any) -> None:
        vars(self).update({name: cache(method) for name, method in methods.items()})


class _Scorer:
    def __init__(self) -> None:
        from nltk.corpus import wordnet
        from nltk.stem import PorterStemmer
        from nltk.tokenize import NLTKWordTokenizer
        from rouge_score import rouge_scorer, tokenizers

        tokenizer = _Memo(tokenize=tokenizers.DefaultTokenizer().tokenize)
        self.tokens = vars(tokenizer)["tokenize"]
        self.rouge = rouge_scorer.RougeScorer(MEANS[:2], tokenizer=tokenizer)
        self.words = cache(NLTKWordTokenizer().tokenize)
        self.meteor: dict[str, _Memo] | None = None
        try:
            self.meteor = {
                "stemmer": _Memo(stem=PorterStemmer().stem),
                "wordnet": _Memo(synsets=wordnet.synsets),
            }
        except LookupError:
            warn("METEOR is missing without WordNet. Run `python -m nltk.downloader wordnet`.")

    def statistics(self, answer: str, names: tuple[str, ...]) -> list[float]:
        from nltk.translate.meteor_score import meteor_score

        rouge = self.rouge.score_multi(names, answer)
        meteor = (
            meteor_score(map(self.words, names), self.words(answer), **self.meteor) if self.meteor else np.nan
        )
        own = _squad_words(answer)
        exact = any(own == _squad_words(name) for name in names)
        f1 = max(_f1(own, _squad_words(name)) for name in names)
        rouge_l = max(_rouge_l(self.tokens(answer), self.tokens(name)) for name in names)
        means = [*(rouge[name].fmeasure for name in MEANS[:2]), rouge_l, meteor, exact, f1]
        return [100.0 * value for value in means] + _bleu_counts(answer, names)


def _rouge_l(answer: Sequence[str], name: Sequence[str]) -> float:
    """Find the longest common subsequence with a bit for each word: the usual table is slow on gene lists."""
    places: Counter[str] = Counter()
    for position, word in enumerate(name):
        places[word] |= 1 << position
    row = ones = (1 << len(name)) - 1
    for word in answer:
        matched = row & places[word]
        row = ((row + matched) | (row - matched)) & ones
    return 2 * (len(name) - row.bit_count()) / max(len(answer) + len(name), 1)


@lru_cache(maxsize=1 << 14)
def _squad_words(text: str) -> tuple[str, ...]:
    return tuple(re.sub(r"\b(a|an|the)\b", " ", text.translate(_NO_PUNCTUATION)).split())


def _f1(answer: Sequence[str], name: Sequence[str]) -> float:
    shared = (Counter(answer) & Counter(name)).total()
    return 2 * shared / (len(answer) + len(name)) if shared else 0.0


@lru_cache(maxsize=1 << 14)
def _ngrams(text: str) -> tuple[Counter, Counter]:
    text = f" {text} "
    for pattern, replacement in _13A:
        text = pattern.sub(replacement, text)
    tokens = text.split()
    return Counter(tokens), Counter(pairwise(tokens))


def _bleu_counts(answer: str, names: Sequence[str]) -> list[float]:
    own, accepted = _ngrams(answer), [_ngrams(name) for name in names]
    clipped = [
        sum(min(count, max(name[order][gram] for name in accepted)) for gram, count in own[order].items())
        for order in (0, 1)
    ]
    return [*clipped, own[0].total(), own[1].total(), min(name[0].total() for name in accepted)]
