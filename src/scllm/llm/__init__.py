"""Back ends for language models, with a reply cache and a record of usage."""

from scllm.llm._backend import Backend, Function, LLMError, Message, Reply, Request
from scllm.llm._batch import BatchFile, BatchPending
from scllm.llm._openai import OpenAI
from scllm.llm._run import Question, Run
from scllm.llm._spec import LLM, backends
from scllm.llm._transformers import Transformers
from scllm.llm._usage import Plan, Usage

__all__ = [
    "LLM",
    "Backend",
    "BatchFile",
    "BatchPending",
    "Function",
    "LLMError",
    "Message",
    "OpenAI",
    "Plan",
    "Question",
    "Reply",
    "Request",
    "Run",
    "Transformers",
    "Usage",
    "backends",
]
