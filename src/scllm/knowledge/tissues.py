"""From a tissue in the user's words to the tissues that the table of cell types knows."""

import re
from functools import cache, lru_cache

from scllm.knowledge.tables import read_table


@cache
def _words() -> tuple[dict[str, list[str]], re.Pattern[str]]:
    tissues: dict[str, list[str]] = {}
    for row in read_table("tissues.tsv").itertuples():
        for word in row.words.split():
            tissues.setdefault(word.replace("-", " "), []).append(row.tissue)
    tissues["bone marrow"] = tissues["marrow"]
    # Longest first, so that "small intestine" is not read as any intestine. Short words must be whole.
    stems = (word if len(word) > 3 else rf"{word}\b" for word in sorted(tissues, key=len, reverse=True))
    return tissues, re.compile(rf"\b({'|'.join(stems)})")


@lru_cache(maxsize=1024)
def match_tissue(text: str | None) -> frozenset[str]:
    """Return the known tissues that a text names: "fetal liver" is both `embryo` and `liver`."""
    tissues, pattern = _words()
    words = pattern.findall(re.sub(r"[\W_]+", " ", (text or "").lower()))
    return frozenset(tissue for word in words for tissue in tissues[word])
