"""Bundled knowledge: gene names, the Cell Ontology and the marker atlas."""

from scllm.knowledge.resolver import resolve

__all__ = ["resolve"]
