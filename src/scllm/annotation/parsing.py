"""From a model's reply, however it is dressed, to a clean label."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from scllm.annotation import prompts
from scllm.knowledge import resolver

UNKNOWN = "Unknown"
MAX_LABEL_LENGTH = 150
# A final answer stands near the end; the rest of a long reply is only kept as the rationale.
_TAIL = 6000

_FLAGS = re.IGNORECASE | re.MULTILINE
_MARKUP = re.compile(r"^ *```\w*$|```|[*`#]|(?<!\w)_{1,3}|_{1,3}(?!\w)|\\(?:boxed|text)|</?answer>", _FLAGS)
_ECHO = re.compile(
    r"given the following markers \[[^\]\n]*\], what is the specific cell type[^?\n]*\?"
    rf"|{re.escape(prompts.SOAR_SYSTEM)}|\(directly return one cell type name\) "
    rf"|{'|'.join(map(re.escape, prompts.GROUNDED_SYSTEM.splitlines()[-3:]))}",
    re.IGNORECASE,
)
_START = r"(?:^[ \t>•\d.-]{0,6}|(?<=[.;|] )|\[)"
_FIELD = re.compile(
    rf"{_START}(?:final |predicted[ _]|most likely )?"
    r"(label|answer|cell[ _]type(?: name)?|annotation|conclusion) ?[:=]\s{0,9}(.+)",
    _FLAGS,
)
_CONFIDENCE = re.compile(
    r"\bconfidence ?[:=] ?(\d{1,3}(?:\.\d+)?|\.\d+|high|medium|moderate|low) ?(%|/ ?10+)?", _FLAGS
)
_CUE = re.compile(
    r"\b(?:(?:cell type|answer|label|identity)\b[^.\n]{0,80}?\b(?:is|are|would be)"
    r"|(?:cells|cluster|these|this|they|it) (?:is|are|represents?|appears? to be|corresponds? to))"
    r"\b:?\s{0,9}",
    re.IGNORECASE,
)
_LEAD = re.compile(
    r"^(?:[\s\"'“‘{$:>•-]|\d\. |(?:most likely|likely|probably|(?-i:[Aa]n?)|the) )+", re.IGNORECASE
)
_END = re.compile(
    r"(?<!\bvs)(?<!\bSt)(?<!\bsp)(?<!\b[A-Z])\.\s|[;!|]| [-–—] |—|: |\bconfidence\b"
    r"|,? (?:because|which|based on|given|since|as (?:indicated|shown|they|it|evidenced)|due to"
    r"|specifically|characteri[sz]ed|expressing|with high|also known|that (?:is|are))\b"
    r"|, (?:as|a|an|likely|with) ",
    re.IGNORECASE,
)
_ASIDE = re.compile(
    r" ?[(\[](?:CL[:_]\d+|p ?=[^()]*|(?:[^()\s]+ ){3,}[^()]*)[)\]]| ?[(\[][^()\[\]]*$| CL:\d+"
)
_UNKNOWN = re.compile(
    r"(?:unknown|unclear|undetermined|unassigned|uncertain|indeterminate|none|n/a)(?: cells?(?: type)?)?$"
    r"|unknown\b",
    re.IGNORECASE,
)
# "I" is a pronoun except in "type I" and "I cell".
_PROSE = re.compile(
    r"(?<!type )\b(?-i:I)\b(?= (?!cell)|['’])|[?<>{}]"
    r"|\b(?:sorry|can(?:not|['’]t)?|unable|please|you|sure|hello|okay|error|reasoning|let's|markers?|genes?"
    r"|is|are|be|not|ha(?:s|ve)|express(?:es)?|shows?|suggests?|indicates?|points?|marks?)\b",
    re.IGNORECASE,
)
_REFUSAL = re.compile(r"\W*(?:I['’]m sorry|I can(?:not|['’]t)|I(?:['’]| a)m (?:unable|not able)|Sorry)")
_UNDECIDED = re.compile(r"can(?:not|['’]t) be (?:determined|identified|assigned)", re.IGNORECASE)
_NEGATED = re.compile(
    r"(?:\b(?:not|no|than|unlike|nor|against|excludes?|rules? out)\b[^.,;]{0,20})$", re.IGNORECASE
)
_LEVELS = {"high": 0.85, "medium": 0.6, "moderate": 0.6, "low": 0.3}


@dataclass(frozen=True)
class Answer:
    """What a reply says."""

    label: str
    reasoning: str = ""
    confidence: float | None = None


def parse(reply: str, genes: Sequence[str] = ()) -> Answer | None:
    """Read a reply, or return `None` if it names no cell type. `genes` are never taken for a label."""
    if fields := _json_fields(reply):
        reply = "\n".join(f"{name}: {' '.join(str(value).split())}" for name, value in fields.items())
    head, tail = reply[:-_TAIL], _ECHO.sub("", reply[-_TAIL:])
    text = _MARKUP.sub("", tail).strip()
    fields_found = list(_FIELD.finditer(text))
    labelled = [field for field in fields_found if field[1].lower() == "label"] or fields_found
    if labelled:
        label = _label_in(labelled[-1][2], genes)
        text = text[: labelled[-1].start()] + text[labelled[-1].end() :]
    else:
        label = _label_in(text, genes, bold=re.findall(r"\*\*([^*\n]{1,150})\*\*", tail))
    if not label:
        return None
    reasoning = re.sub(r"^\W{0,3}(?:reasoning|rationale) ?:", "", _CONFIDENCE.sub("", text), flags=_FLAGS)
    return Answer(label, (head + reasoning).strip(), _confidence(_MARKUP.sub("", tail)))


def _json_fields(reply: str) -> dict[str, Any] | None:
    try:
        found = json.loads(reply[reply.index("{") : reply.rindex("}") + 1])
    except (ValueError, RecursionError):
        return None
    found = {re.sub(r"[\W_]", "", name.lower()): value for name, value in found.items()}
    roles = {
        "Reasoning": ("reasoning", "rationale", "reason", "explanation"),
        "Label": ("label", "celltype", "answer", "annotation"),
        "Confidence": ("confidence",),
    }
    fields = {
        role: found[name] for role, names in roles.items() for name in names if found.get(name) is not None
    }
    return fields if isinstance(fields.get("Label"), str) else None


def _label_in(text: str, genes: Sequence[str], bold: Sequence[str] = ()) -> str | None:
    """Try the surest reading first: a bare name, a stated conclusion, emphasis, then any mention."""
    first_line = text.partition("\n")[0]
    bare = _name(first_line, genes)
    if (
        bare
        and (text == first_line or bare == UNKNOWN or resolver.resolve(bare))
        and not _CUE.search(text[len(bare) :])
    ):
        return bare
    concluded = [_name(text[cue.end() :].partition("\n")[0], genes) for cue in _CUE.finditer(text)][::-1]
    for name in (*concluded, *(_name(part, genes) for part in bold[::-1]), bare):
        if name and (name == UNKNOWN or resolver.resolve(name) or name.lower().endswith(("cell", "cells"))):
            return name
    if _REFUSAL.match(text):
        return None
    if _UNDECIDED.search(first_line):
        return UNKNOWN
    position = 0
    for name in resolver.mentions(text):
        position = max(text.find(name, position), 0)
        if not _NEGATED.search(text[max(position - 40, 0) : position]):
            return name
    return None


def _name(text: str, genes: Sequence[str]) -> str | None:
    """Return the name that a phrase starts with, or `None` if it is prose or only repeats genes."""
    text = _LEAD.sub("", text[:400])
    whole = text.strip(" \t.,:\"'”’}$")
    if (found := resolver.match(whole)) and found.exact and "CL:" not in whole and not _END.search(whole):
        return whole
    if _UNKNOWN.match(whole):
        return UNKNOWN
    name = _ASIDE.sub("", _END.split(_ASIDE.sub("", text) if text.count("(") == text.count(")") else text)[0])
    name = " ".join(name.strip(" \t.,:\"'”’}$").split())
    name = name.removesuffix("]") if "[" not in name else name
    words = set(re.findall(r"[\w.-]+", name.upper())) - {"AND"}
    if not re.search(r"[^\W\d]", name) or words <= {gene.upper() for gene in genes} or _PROSE.search(name):
        return None
    return name if len(name) <= MAX_LABEL_LENGTH and len(name.split()) <= 12 else None


def _confidence(text: str) -> float | None:
    if not (stated := _CONFIDENCE.findall(text)):
        return None
    value, scale = stated[-1]
    if value.lower() in _LEVELS:
        return _LEVELS[value.lower()]
    number = float(value)
    number /= int(scale.strip("/ ")) if scale.startswith("/") else 100 if scale or number > 1 else 1
    return number if number <= 1 else None
