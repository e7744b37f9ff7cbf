"""Tagged fields and grades in a model's reply."""

import re
from typing import NamedTuple

_BRACKET = re.compile(r"[\[\]]")
_PLACEHOLDER = re.compile(r"<\w+>|\.\.\.|…")
_VALUE = r"[\s*\"]{0,9}(-?\d{1,9}(?:\.\d{1,9})?)((?: ?(?:/|out of|-|–|to|or) ?\d{1,9})?)"
_TAGGED_SCORE = re.compile(rf"\[[ *]{{0,4}}score[ *]{{0,4}}[:=]{_VALUE}[ *]{{0,4}}\]", re.IGNORECASE)
_PLAIN_SCORE = re.compile(rf"\bscore[ *\"]{{0,4}}[:=]{_VALUE}", re.IGNORECASE)


class Field(NamedTuple):
    """What a reply gives for a tag."""

    text: str
    tagged: bool
    """False if the text had no closed brackets around it."""


def field(reply: str, tag: str) -> Field | None:
    """Return the last balanced `[tag: …]`; failing that, what follows the last opening or heading."""
    name = rf"[ *]{{0,4}}{tag.replace('_', '[ _]?')}[ *]{{0,4}}:\**"
    opening = re.compile(rf"\[{name}", re.IGNORECASE)
    opened, spans = [], []
    for bracket in _BRACKET.finditer(reply):
        if bracket[0] == "[":
            opened.append(bracket.start())
        elif opened and (start := opening.match(reply, opened.pop())):
            spans.append((start.end(), bracket.start()))
    for first, last in reversed(spans):
        if not _PLACEHOLDER.fullmatch(text := reply[first:last].strip()):
            return Field(text, True)
    starts = [start.end() for start in re.finditer(rf"(?im)(?:\[|^[#>-]{{0,4}}){name}", reply)]
    if not starts or (spans and starts[-1] == spans[-1][0]):
        return None
    rest = re.split(r"(?im)^[ *#\[]{0,6}(?:up|down|cell[ _]sentence)[ *]{0,4}:|\[\w+:", reply[starts[-1] :])[
        0
    ]
    return Field(rest.strip(), False)


def grade(reply: str, answer: str = "") -> tuple[int, str] | None:
    """Return a judge's score and reason, or `None` unless it gave a whole number from 0 to 5.

    A judge may quote a grade that the `answer` proposes for itself, which then is not its own.
    """
    if re.fullmatch(r"[0-5]", reply.strip()):
        return int(reply), ""
    found = list(_TAGGED_SCORE.finditer(reply)) or list(_PLAIN_SCORE.finditer(reply))
    proposed = {match[1] for match in _PLAIN_SCORE.finditer(answer)}
    found = [match for match in found if match[1] not in proposed] or found
    if not found:
        return None
    last = found[-1]
    if not re.fullmatch(r"[0-5](\.0+)?", last[1]) or not re.fullmatch(r"( ?(/|out of) ?5)?", last[2]):
        return None
    return int(last[1][0]), f"{reply[: last.start()].rstrip()} {reply[last.end() :].lstrip()}".strip(" *\n")
