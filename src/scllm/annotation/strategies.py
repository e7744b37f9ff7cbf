"""The ways to reach a verdict: from the atlas alone, or from a model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from scllm.annotation import checks, prompts
from scllm.annotation.options import Options
from scllm.annotation.parsing import UNKNOWN, parse
from scllm.annotation.retrieval import Candidate, Retrieval
from scllm.annotation.verdict import Verdict, failed, unknown
from scllm.knowledge import resolver
from scllm.knowledge.genes import Gene
from scllm.llm import Backend, Message, Question, Reply, Request, Run
from scllm.markers.cluster import Expression

# How far a local model's likelihoods move the atlas's log-probabilities.
_LIKELIHOOD_WEIGHT = 0.3

Case = tuple[Retrieval, int]
"""A cluster, and the number of the sample to draw for it."""


def from_atlas(retrieval: Retrieval, entry: int | None = None) -> Verdict:
    """Give the atlas's best label, or another entry, with the evidence as the rationale."""
    if not retrieval.matched:
        known = sum(gene.known for gene in retrieval.genes)
        what = (
            "None of the allowed labels" if retrieval.vocabulary.restricted else "No cell type in the atlas"
        )
        return unknown(
            f"{what} matches the markers; {known} of {len(retrieval.genes)} genes were recognised."
        )
    entry = retrieval.ranking[0] if entry is None else entry
    chosen, expression = retrieval.candidate(entry), retrieval.cluster.expression
    fractions = {gene.symbol: expression.of(gene.key) for gene in retrieval.genes} if expression else {}
    cited = [
        f"{name} ({pair[0]:.0%} of cells, {pair[1]:.0%} elsewhere)" if (pair := fractions.get(name)) else name
        for name in chosen.support
    ]
    reason = (
        f"Markers of {chosen.kind.label}: {', '.join(cited)}."
        if cited
        else f"The markers together fit {chosen.kind.label} best, though none is specific to it."
    )
    if expression and (shared := _shared_markers(chosen, expression)):
        reason += f" It also expresses the type's canonical {', '.join(shared)}."
    entries, chances = retrieval.vocabulary.entries, retrieval.probability
    others = [
        f"{entries[i].label} ({chances[i]:.0%})"
        for i in retrieval.ranking
        if i != entry and chances[i] >= 0.05
    ]
    if others:
        reason += f" Also possible: {', '.join(others[:3])}."
    return Verdict(chosen.kind.label, chosen.kind.id, retrieval.confidence(entry), rationale=reason)


def _shared_markers(chosen: Candidate, expression: Expression) -> list[str]:
    """Return defining genes that are expressed but are no markers, since other clusters have them too."""
    cited = set(map(str.upper, chosen.support))
    found = [
        (gene, expression.of(gene.upper())) for gene in chosen.kind.markers[:4] if gene.upper() not in cited
    ]
    return [f"{gene} ({pair[0]:.0%})" for gene, pair in found if pair and pair[0] >= 0.2]


@dataclass(frozen=True)
class Asker:
    """Puts clusters to one model, by the run's strategy."""

    run: Run
    model: Backend
    options: Options

    def decide(self, cases: Sequence[Case]) -> list[Verdict]:
        """Return the model's verdict on each case."""
        if self.options.strategy == "grounded":
            return (
                self._choose(cases)
                if self.model.scores_choices or not self.model.chat
                else self._reason(cases)
            )
        if self.options.strategy == "zero_shot":
            return self._name(cases, [[prompts.SOAR_ZERO_SHOT]] * len(cases))
        if not self.model.chat:
            raise ValueError(
                f"{self.model.name} is a completion model. Use 'zero_shot' or 'grounded', not 'cot'."
            )
        questions = [
            Question(self._soar(case, [prompts.SOAR_REASONING]), expected_tokens=450) for case in cases
        ]
        thoughts = self.run.ask(self.model, questions, title="Reasoning with")
        done = [i for i, thought in enumerate(thoughts) if not thought.error]
        triggers = [[prompts.SOAR_REASONING, thoughts[i].text, prompts.SOAR_SUMMARY] for i in done]
        named = self._name([cases[i] for i in done], triggers, [_whole(thoughts[i]) for i in done])
        verdicts = dict(zip(done, named, strict=True))
        return [verdicts.get(i) or failed(thought.error) for i, thought in enumerate(thoughts)]

    def _soar(self, case: Case, triggers: Sequence[str]) -> Request:
        cluster, options = case[0].cluster, self.options
        messages = (
            prompts.soar(cluster, soar_genes(case[0], options), triggers, options.context, options.vocabulary)
            if self.model.chat
            else prompts.cell_sentence(cluster, options.n_genes)
        )
        return Request(messages, max_tokens=1024, temperature=0.6, top_p=0.9, top_k=50, sample=case[1])

    def _name(
        self, cases: Sequence[Case], triggers: list[list[str]], thoughts: Sequence[str] = ()
    ) -> list[Verdict]:
        questions = [
            Question(
                self._soar(case, said), partial(_read, case[0]), prompts.NAME_REMINDER, expected_tokens=10
            )
            for case, said in zip(cases, triggers, strict=True)
        ]
        verdicts = []
        for i, reply in enumerate(self.run.ask(self.model, questions)):
            verdict = _read(cases[i][0], reply.text) if not reply.error else None
            if verdict:
                rationale = thoughts[i] if thoughts else _whole(reply)
                verdict = replace(verdict, confidence=math.nan, rationale=rationale, answer=reply.text)
            verdicts.append(checks.against_data(verdict, cases[i][0]) if verdict else failed(reply.error))
        return verdicts

    def _reason(self, cases: Sequence[Case]) -> list[Verdict]:
        options = self.options
        n_genes = options.n_genes or prompts.GROUNDED_GENES
        repeated = any(sample for _, sample in cases)
        questions = [
            Question(
                Request(
                    prompts.grounded(retrieval, n_genes, options.context, options.vocabulary),
                    temperature=0.7 if repeated else 0,
                    sample=sample,
                ),
                partial(_read, retrieval),
                prompts.FORMAT_REMINDER,
                expected_tokens=110,
            )
            for retrieval, sample in cases
        ]
        verdicts = []
        for (retrieval, _), reply in zip(cases, self.run.ask(self.model, questions), strict=True):
            verdict = _read(retrieval, reply.text) if not reply.error else None
            if verdict:
                # Thinking aloud weighs genes that it then rejects, so only the answer is checked.
                verdict = checks.against_data(verdict, retrieval)
                verdict = replace(
                    verdict, rationale=_whole(replace(reply, text=verdict.rationale or reply.text))
                )
            verdicts.append(verdict or failed(reply.error))
        return verdicts

    def _choose(self, cases: Sequence[Case]) -> list[Verdict]:
        matched = [retrieval for retrieval, _ in cases if retrieval.matched]
        questions = [
            Question(Request(self._choice_prompt(r), choices=tuple(c.kind.label for c in r.candidates)))
            for r in matched
        ]
        replies = dict(zip(matched, self.run.ask(self.model, questions), strict=True))
        return [self._chosen(r, replies[r]) if r.matched else from_atlas(r) for r, _ in cases]

    def _choice_prompt(self, retrieval: Retrieval) -> list[Message]:
        if self.model.chat:
            return prompts.choice(retrieval, self.options.n_genes or prompts.SOAR_GENES, self.options.context)
        return prompts.cell_sentence(retrieval.cluster, self.options.n_genes)

    def _chosen(self, retrieval: Retrieval, reply: Reply) -> Verdict:
        if reply.error:
            return failed(reply.error)
        prior = np.log(retrieval.probability[retrieval.ranking] + 1e-12)
        choice = int(np.argmax(prior + _LIKELIHOOD_WEIGHT * np.array(reply.likelihoods)))
        verdict = from_atlas(retrieval, retrieval.ranking[choice])
        share = special.softmax(reply.likelihoods)[choice]
        note = (
            f" {self.model.name} gave this label {share:.0%} of its likelihood among {len(prior)} candidates."
        )
        return replace(verdict, rationale=verdict.rationale + note)


def soar_genes(retrieval: Retrieval, options: Options) -> Sequence[Gene]:
    """Return the markers for SOAR's prompts: unfiltered, ten from a matrix or a table, a list whole."""
    cluster = retrieval.cluster
    return cluster.markers[: options.n_genes or (None if cluster.chosen else prompts.SOAR_GENES)]


def _whole(reply: Reply) -> str:
    return f"{reply.reasoning}\n\n{reply.text}".strip()


def _read(retrieval: Retrieval, text: str) -> Verdict | None:
    """Return a reply's verdict, or `None` if it names no type or one that is not allowed."""
    vocabulary = retrieval.vocabulary
    answer = parse(text, [name for gene in retrieval.cluster.markers for name in (gene.symbol, gene.written)])
    if answer is None:
        return None
    if answer.label == UNKNOWN:
        return unknown(answer.reasoning)
    label, term = answer.label, resolver.resolve(answer.label, retrieval.cluster.tissue)
    entry = vocabulary.find(label, term)
    if vocabulary.restricted:
        if entry is None:
            return None
        label, term = vocabulary.entries[entry].label, vocabulary.entries[entry].id
    elif entry is not None and vocabulary.entries[entry].label == label:
        term = vocabulary.entries[entry].id
    # The model's own estimate and the atlas's support for its answer count alike.
    support = retrieval.confidence(entry)
    confidence = support if answer.confidence is None else (support + answer.confidence) / 2
    return Verdict(label, term, confidence, rationale=answer.reasoning)
