"""One verdict from several, by voting on ontology terms."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from scllm.annotation.verdict import FAILED, OK, Verdict, unknown
from scllm.annotation.vocabulary import Vocabulary
from scllm.knowledge import ontology, resolver
from scllm.knowledge.celltypes import cell_types, label_of, nearest_type

SPLIT = "split_vote"


def _supported(vote: Verdict) -> set[str]:
    """Return the terms that a vote is a vote for: its own and all broader ones."""
    if vote.status != OK or not vote.id:
        return set()
    nearest = nearest_type(vote.id)
    return {*ontology.lineage(vote.id), *(ontology.lineage(nearest.id) if nearest and nearest.id else ())}


def combine(votes: Sequence[Verdict], voters: Sequence[str], vocabulary: Vocabulary) -> Verdict:
    """Return the most specific label that more than half of the usable votes support."""
    cast = [vote for vote in votes if vote.status != FAILED]
    if len(votes) == 1 or not cast:
        return votes[0]
    reasons = "\n\n".join(
        f"{voter}: {vote.label or 'no label'}. {vote.rationale}".strip()
        for voter, vote in zip(voters, votes, strict=True)
    )
    name, n_named = Counter(resolver.name_key(vote.label or "") for vote in cast).most_common(1)[0]
    if 2 * n_named > len(cast):
        winner = next(vote for vote in cast if resolver.name_key(vote.label or "") == name)
        backers = [v for v in cast if resolver.name_key(v.label or "") == name or winner.id in _supported(v)]
    else:
        winner, backers = _by_ontology(cast, vocabulary)
    if not backers:
        return replace(unknown(f"The answers share no cell type.\n\n{reasons}"), flags=(SPLIT,))
    stated = [vote.confidence for vote in backers if not math.isnan(vote.confidence)]
    confidence = len(backers) / len(cast) * (float(np.mean(stated)) if stated else 1)
    flags = [flag for vote in backers for flag in vote.flags] + [SPLIT] * any(v.id != winner.id for v in cast)
    return replace(
        winner,
        confidence=confidence if winner.status == OK else math.nan,
        rationale=f"{len(backers)} of {len(cast)} answers support {winner.label}.\n\n{reasons}",
        answer="",
        flags=tuple(dict.fromkeys(flags)),
    )


def _by_ontology(cast: Sequence[Verdict], vocabulary: Vocabulary) -> tuple[Verdict, list[Verdict]]:
    own = {vote.id: vote.label for vote in reversed(cast)}
    allowed = {entry.id: entry.label for entry in vocabulary.entries} if vocabulary.restricted else {}
    counts = Counter(term for vote in cast for term in _supported(vote))
    usable = allowed or {*own, *cell_types()}
    term = ontology.most_specific(t for t, n in counts.items() if 2 * n > len(cast) and t in usable)
    if term is None:
        return cast[0], []
    label = own.get(term) or allowed.get(term) or label_of(term)
    return Verdict(label, term), [vote for vote in cast if term in _supported(vote)]
