"""From cell-type names in free text to Cell Ontology terms."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import combinations
from typing import NamedTuple

from scllm.knowledge import ontology
from scllm.knowledge.celltypes import cell_types, common_type
from scllm.knowledge.tables import read_table
from scllm.knowledge.tissues import match_tissue

Key = tuple[str, ...]

MAX_NAME_LENGTH = 300
_ID = re.compile(r"\bCL[:_]\d{7}\b", re.IGNORECASE)
_BRACKETS = re.compile(r"[(\[]([^()\[\]]*)[)\]]")
_SIGNS = str.maketrans(
    {
        "α": " alpha ",
        "β": " beta ",
        "γ": " gamma ",
        "δ": " delta ",
        "ε": " epsilon ",
        "φ": "ph",
        "Φ": "ph",
        "−": "-",
        "–": "-",
        "_": " ",
    }
)
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=\w)(?:[- ]?neg(?:ative)?\b|-(?=[\s,;)]|$)|-(?=cd\d+[a-z]*[+-]))", "neg "),
        (r"[- ]?\bpos(?:itive)?\b|\+|'s\b", " "),
        (r"(?<=\d)(?=(?:bright|dim|hi|high|lo|low)\b)", " "),
        (r"\b(non|pre|pro|un|sub|peri|post|intra|extra|multi|trans|myo|neuro)[- ](?=\w)", r"\1"),
        (r"\b([tb])[- ]?(?:lymphocyte|cell)s?\b", r"\1"),
        (r"\bnk[- ]t\b|\bnatural killer t\b", "nkt"),
        (r"haem", "hem"),
        (r"\b(f?)oe(?=[st])", r"\1e"),
        (r"\blayer (?=\d)", "l"),
    )
]
# Words that change which cell is meant, so that a name cannot be shortened by dropping them.
_ESSENTIAL = re.compile(
    r"non.*|no|not|neither|like|progenitor|stem|pre|pro|derived|associated|doublet|mix(ed|ture)|contamina\w+"
    r"|ambient|debris|unknown|cancer|carcinoma|malignant|tumor|leukemia|lymphoma|\w+(cyte|blast|phil|phage)"
)


class Match(NamedTuple):
    """The term that a name stands for."""

    id: str
    exact: bool
    """False if the name says more than the term does, as "CXCL13+ T cell" does."""


@cache
def _meanings(kind: str) -> dict[str, str]:
    rows = (row for row in read_table("words.tsv").itertuples() if row.kind == kind)
    return {word: row.meaning for row in rows for word in row.words.split()}


@lru_cache(maxsize=1 << 15)
def _word(word: str) -> str:
    if len(word) > 2 and word.endswith("s") and not word.endswith(("ss", "us", "is")) and word != "pancreas":
        word = word[:-1]
    return _meanings("form").get(word, word)


def _words(text: str) -> list[str]:
    text = unicodedata.normalize("NFKD", text.translate(_SIGNS)).replace("−", "-")
    # "type A" names a subtype; elsewhere the letter is an article.
    text = re.sub(
        r"(?<=type )a\b|^a(?=-\w)|(?<=\w[- ])a$", "typea", text.encode("ascii", "ignore").decode().lower()
    )
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return [word for word in map(_word, re.findall(r"[a-z\d]+", text)) if word]


def name_key(text: str) -> Key:
    """Reduce a name to its words, ignoring case, order, plurals, punctuation and "cell"."""
    return tuple(sorted(_words(text)))


def _unambiguous(names: Iterable[tuple[str, str]]) -> dict[Key, str | None]:
    index: dict[Key, str | None] = {}
    for name, term in names:
        key = name_key(name)
        index[key] = term if index.get(key, term) == term else None
    return index


@cache
def _index() -> tuple[dict[Key, str | None], dict[Key, dict[str, str]]]:
    """Return the term of each name, and of names that hold in one tissue only."""
    live = {term: entry for term, entry in ontology.terms().items() if not entry["deprecated"]}
    listed = [(term, kind.aliases) for term, kind in cell_types().items()]
    listed += [(row.id, row.aliases.split("|")) for row in read_table("aliases.tsv").itertuples()]
    aliases = [(*alias.partition("@")[::2], term) for term, names in listed for alias in names]
    # Later sources override earlier ones.
    index = (
        _unambiguous((name, term) for term, entry in live.items() for name in entry.get("synonyms", []))
        | _unambiguous((name, term) for name, tissue, term in aliases if not tissue)
        | {k: term for k, term in _unambiguous((e["label"], t) for t, e in live.items()).items() if term}
        | _unambiguous((kind.label, term) for term, kind in cell_types().items())
    )
    # "Type I cell" must not answer to "cluster 1".
    index = {key: term for key, term in index.items() if not all(map(str.isdigit, key))}
    local: dict[Key, dict[str, str]] = {}
    for name, tissue, term in aliases:
        if tissue:
            local.setdefault(name_key(name), {})[tissue] = term
    return index, local


@cache
def _verbatim() -> dict[str, str]:
    names = {e["label"].lower(): term for term, e in ontology.terms().items() if not e["deprecated"]}
    return names | {kind.label.lower(): term for term, kind in cell_types().items()}


def _lookup(key: Key, tissues: frozenset[str]) -> str | None:
    index, local = _index()
    here = {term for tissue, term in local.get(key, {}).items() if tissue in tissues}
    # Abbreviations are spelled out last, as "EC" on its own can also be enterochromaffin.
    spelled = " ".join(_meanings("abbreviation").get(word, word) for word in key).split()
    return here.pop() if len(here) == 1 else index.get(key) or index.get(tuple(sorted(spelled)))


def _within(key: Key, tissues: frozenset[str]) -> str | None:
    """Return the term named by the most of a name's words, if the other words only qualify it."""
    parts = (part for size in range(min(len(key) - 1, 6), 0, -1) for part in combinations(key, size))
    found: list[tuple[set[str], str]] = []
    for part in parts if len(key) <= 10 else ():
        if not any(words >= set(part) for words, _ in found) and (term := _lookup(part, tissues)):
            found.append((set(part), term))
    named = {word for words, _ in found for word in words}
    if not found or any(_ESSENTIAL.fullmatch(word) for word in set(key) - named):
        return None
    terms = [term for _, term in found]
    deepest = ontology.most_specific(terms)
    return deepest if all(ontology.is_a(deepest, term) for term in terms) else common_type(terms)


@cache
def _keys_with() -> dict[str, set[Key]]:
    keys: dict[str, set[Key]] = {}
    for key in _index()[0]:
        for word in key:
            keys.setdefault(word, set()).add(key)
    return keys


def _completed(key: Key, broader: str | None, tissue: str | None) -> str | None:
    """Return the one term whose name adds only words that the tissue or a broader term implies."""
    words = {part for word in key for part in _meanings("abbreviation").get(word, word).split()}
    implied = {*words, "human", *name_key(" ".join([tissue or "", *match_tissue(tissue)]))}
    for term in ontology.lineage(broader) if broader else ():
        implied.update(name_key(" ".join([ontology.name(term), *ontology.synonyms(term)])))
    longer = set.intersection(*(_keys_with().get(word, set()) for word in words)) if words else set()
    terms = {_index()[0][other] for other in longer if implied.issuperset(other)} - {None}
    terms = {term for term in terms if not broader or ontology.is_a(term, broader)}
    return next((term for term in terms if all(ontology.is_a(other, term) for other in terms)), None)


@lru_cache(maxsize=1 << 14)
def match(text: str, tissue: str | None = None) -> Match | None:
    """Find the term for a name, and tell whether it fits exactly."""
    if len(text) > MAX_NAME_LENGTH:
        return None
    if term := _verbatim().get(text.strip().lower()):
        return Match(term, True)
    tissues = match_tissue(tissue)
    name = _ID.sub("", text)
    plain = _BRACKETS.sub(" ", name)
    if term := _lookup(name_key(name), tissues):
        return Match(term, True)
    outside = _lookup(name_key(plain), tissues)
    inside = [term for part in _BRACKETS.findall(name) if (term := _lookup(name_key(part), tissues))]
    if outside:
        finer = next((term for term in inside if ontology.is_a(term, outside)), None)
        return Match(finer or outside, bool(finer))
    # Models invent ids, so one counts only where there is no name to go by.
    if (given := _ID.search(text)) and not name_key(plain):
        return Match(term, True) if (term := ontology.current(given[0])) else None
    term = _within(name_key(plain), tissues)
    term = _completed(name_key(plain), term, tissue) or term or (inside[0] if len(inside) == 1 else None)
    return Match(term, False) if term else None


def resolve(name: str, tissue: str | None = None) -> str | None:
    """Return the Cell Ontology id for a cell-type name, or `None` rather than a doubtful one.

    Letter case, plurals, word order and common abbreviations do not matter. A name that is finer
    than any term gets the nearest broader term.

    Parameters
    ----------
    name
        A name such as `"CD4+ Tregs"`, or an id.
    tissue
        Settles names that depend on the tissue, such as `"HSC"` in the liver.
    """
    found = match(name, tissue)
    return found.id if found else None


def mentions(text: str) -> Iterator[str]:
    """Yield the cell-type names in running text, in order, each as long as possible."""
    for clause in re.split(r"[.;:!?()\[\]\"*\n](?!\w)|[(\[\"*]", text):
        words, start = clause.split(), 0
        while start < len(words):
            spans = (
                " ".join(words[start:end]).strip(",'") for end in range(min(start + 8, len(words)), start, -1)
            )
            name = next(filter(_is_name, spans), "") if name_key(words[start]) else ""
            start += len(name.split()) or 1
            if name:
                yield name


def _is_name(text: str) -> bool:
    # Bare abbreviations and adjectives are too often genes or ordinary words.
    noun = re.search(
        r"(cell|cyte|blast|clast|ph(age|il)|neuron|glia|platelet|progenitor|receptor|treg)s?$", text, re.I
    )
    return bool(noun and _lookup(name_key(text), frozenset()))
