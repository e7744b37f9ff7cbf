"""From ranked markers to labels: the atlas proposes and the LLM, if any, decides."""

from scllm.annotation.options import Options
from scllm.annotation.pipeline import Annotation, annotate, plan

__all__ = ["Annotation", "Options", "annotate", "plan"]
