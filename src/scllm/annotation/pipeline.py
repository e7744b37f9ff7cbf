"""The one path from clusters to the cluster table."""

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from scllm import __version__
from scllm._utils.errors import listing, warn
from scllm.annotation import checks, prompts, tables
from scllm.annotation.consensus import combine
from scllm.annotation.options import Options
from scllm.annotation.retrieval import Retrieval, retrieve
from scllm.annotation.scoring import N_MARKERS
from scllm.annotation.strategies import Asker, from_atlas, soar_genes
from scllm.annotation.verdict import FAILED, Verdict, unknown
from scllm.annotation.vocabulary import Vocabulary
from scllm.knowledge import atlas, ontology
from scllm.knowledge.marker_db import read_marker_db, user_atlas
from scllm.llm import BatchPending, Plan, Run, Usage
from scllm.markers.cluster import Cluster


@dataclass
class Annotation:
    """The outcome of a run."""

    retrievals: list[Retrieval]
    verdicts: list[Verdict]
    options: Options
    usage: Usage

    @cached_property
    def clusters(self) -> pd.DataFrame:
        """The cluster table."""
        grounded = self.options.strategy == "grounded"
        markers = [
            [gene.symbol for gene in r.cluster.informative[: self.options.n_genes or N_MARKERS]]
            if grounded
            else [gene.written for gene in soar_genes(r, self.options)]
            for r in self.retrievals
        ]
        table = tables.cluster_table([r.cluster for r in self.retrievals], self.verdicts, markers)
        return table if self.options.vocabulary else tables.one_spelling(table)

    @property
    def params(self) -> dict[str, Any]:
        """The settings and versions that shaped the run, as values that any container can store."""
        options, source = self.options, self.options.marker_db
        is_path = isinstance(source, str | os.PathLike)
        return {
            "strategy": options.strategy,
            "llm": ", ".join(model.name for model in options.models) or None,
            "llm_settings": json.dumps([model.settings() for model in options.models], default=str),
            "n_samples": options.n_samples,
            "n_votes": len(options.models) * options.n_samples,
            "n_genes": options.n_genes,
            "labels": list(options.vocabulary) or None,
            "context": options.context,
            "marker_db": None if source is None else str(source) if is_path else f"<{type(source).__name__}>",
            "marker_db_content": json.dumps(_listed(source)) if isinstance(source, Mapping) else None,
            "use_atlas": options.use_atlas,
            "species": self.retrievals[0].cluster.species,
            "scllm_version": __version__,
            "prompt_version": prompts.VERSION,
            "atlas_version": atlas.VERSION,
            "ontology_version": ontology.VERSION,
        }


def _listed(markers: Mapping[str, Any]) -> dict[str, Any]:
    return {str(name): g if isinstance(g, str) else list(map(str, g)) for name, g in markers.items()}


def annotate(clusters: Sequence[Cluster], options: Options) -> Annotation:
    """Label clusters."""
    run = Run(max_cost=options.max_cost)
    retrievals = _retrieve(clusters, options)
    ballots, voters = _vote(retrievals, options, run)
    verdicts = [
        checks.of_cluster(combine(votes, voters, retrieval.vocabulary), retrieval)
        for retrieval, votes in zip(retrievals, ballots, strict=True)
    ]
    _warn(clusters, ballots)
    return Annotation(retrievals, verdicts, options, run.usage)


def plan(clusters: Sequence[Cluster], options: Options) -> Plan:
    """Return the requests that :func:`annotate` would send, and send none."""
    run = Run(dry_run=True)
    _vote(_retrieve(clusters, options), options, run)
    return run.plan()


def _retrieve(clusters: Sequence[Cluster], options: Options) -> list[Retrieval]:
    knowledge = atlas.bundled_atlas()
    if options.marker_db is not None:
        species = clusters[0].species
        knowledge = user_atlas(read_marker_db(options.marker_db, species), species, join=options.use_atlas)
    vocabulary = Vocabulary(knowledge, options.vocabulary, clusters[0].tissue)
    reads_any = any(not model.scores_choices or options.strategy != "grounded" for model in options.models)
    if vocabulary.unreachable and not reads_any:
        problem = f"No markers are known for these `labels`: {listing(vocabulary.unreachable)}."
        remedy = "Spell out their names, describe them in `marker_db`, or use an LLM."
        if len(vocabulary.unreachable) == len(vocabulary.entries):
            raise ValueError(f"{problem} {remedy}")
        warn(f"{problem} They cannot be chosen. {remedy}")
    return retrieve(clusters, knowledge, vocabulary, options.n_genes)


def _obstacle(cluster: Cluster, options: Options) -> str | None:
    """Return the reason not to look for a cluster's type at all."""
    if cluster.n_cells == 1:
        return "The cluster has only one cell, too few to find markers."
    # A subcluster that nothing sets apart is still of its parent's type.
    usable = (cluster.informative or cluster.parent) if options.strategy == "grounded" else True
    if not (cluster.markers and usable):
        return (
            "No gene is clearly higher in this cluster, apart from any ribosomal, mitochondrial or unnamed."
        )
    # A model may know another species' genes, but names that match nothing invite a guess.
    if cluster.species in {"human", "mouse"} and not any(gene.known for gene in cluster.markers):
        return f"0 of {len(cluster.markers)} markers were recognised as human or mouse genes."
    return None


def _vote(retrievals: list[Retrieval], options: Options, run: Run) -> tuple[list[list[Verdict]], list[str]]:
    """Return the votes on each cluster, and who cast them."""
    obstacles = [_obstacle(retrieval.cluster, options) for retrieval in retrievals]
    ballots = [[unknown(obstacle)] if obstacle else [] for obstacle in obstacles]
    asked = [i for i, obstacle in enumerate(obstacles) if not obstacle]
    if not options.models:
        for i in asked:
            ballots[i].append(from_atlas(retrievals[i]))
    voters: list[str] = []
    pending = []
    # A model that is listed twice is sampled twice.
    for model, times in Counter(options.models).items():
        cases = [(i, sample) for sample in range(times * options.n_samples) for i in asked]
        voters += [model.name] * times * options.n_samples
        try:
            verdicts = Asker(run, model, options).decide([(retrievals[i], sample) for i, sample in cases])
        except BatchPending as wait:
            pending.append(str(wait))
            continue
        for (i, _), verdict in zip(cases, verdicts, strict=True):
            ballots[i].append(verdict)
    if pending:
        raise BatchPending(" ".join(pending))
    return ballots, voters


def _warn(clusters: Sequence[Cluster], ballots: list[list[Verdict]]) -> None:
    if foreign := next(filter(checks.is_foreign, clusters), None):
        warn(
            f"{foreign.recognised[0]:,} of {foreign.recognised[1]:,} gene names were recognised. The bundled "
            "knowledge covers human and mouse, so labels are unknown or have low confidence. Check the gene "
            "names and `species`."
        )
    failures = {
        cluster.name: vote
        for cluster, votes in zip(clusters, ballots, strict=True)
        for vote in votes
        if vote.status == FAILED
    }
    if failures:
        warn(
            f"Requests failed for {len(failures):,} of {len(clusters):,} clusters ({listing(failures, 5)}). "
            f"{next(iter(failures.values())).rationale} The rest are kept, and a rerun asks only for "
            "the replies that are not cached."
        )
