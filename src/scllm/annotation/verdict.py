"""A decision about one cluster."""

import math
from dataclasses import dataclass

from scllm.annotation.parsing import UNKNOWN

OK, NO_TYPE, FAILED, MANUAL = "ok", "unknown", "failed", "manual"


@dataclass(frozen=True)
class Verdict:
    """A label with its reason, or the reason that there is none."""

    label: str | None
    id: str | None = None
    confidence: float = math.nan
    status: str = OK
    rationale: str = ""
    answer: str = ""
    """The reply that held the label, for the strategies whose replies SOAR scores as they are."""
    flags: tuple[str, ...] = ()


def unknown(reason: str) -> Verdict:
    """Say that the evidence names no type."""
    return Verdict(UNKNOWN, status=NO_TYPE, rationale=reason)


def failed(reason: str) -> Verdict:
    """Say that there was no usable reply."""
    return Verdict(None, status=FAILED, rationale=f"No usable reply: {reason}.")
