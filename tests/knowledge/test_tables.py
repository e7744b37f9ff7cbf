"""The bundled tables, which people edit by hand, stay consistent."""

from collections import Counter

from scllm.knowledge import genes, ontology, resolve
from scllm.knowledge.celltypes import LINEAGES, cell_types
from scllm.knowledge.levels import BROAD_TYPES
from scllm.knowledge.tables import DATA, read_table

TYPES = cell_types().values()


def test_ids_are_current_and_used_once():
    rows = [term for path in (DATA / "types").iterdir() for term in read_table(f"types/{path.name}")["id"]]
    ids = Counter([*rows, *(term for kind in TYPES for term in kind.absorbs)])
    assert [term for term, count in ids.items() if count > 1 or ontology.current(term) != term] == []
    assert [row for row in read_table("aliases.tsv").itertuples() if ontology.name(row.id) != row.name] == []


def test_labels_resolve_to_their_terms():
    assert [kind.label for kind in TYPES if resolve(f"{kind.label} ") != kind.id] == []
    assert None not in map(resolve, BROAD_TYPES)


def test_markers_are_current_symbols():
    names = sorted({gene for kind in TYPES for gene in kind.markers + kind.negative} | genes.states().keys())
    found = zip(names, genes.resolve(names, "human"), genes.resolve(names, "mouse"), strict=True)
    assert [name for name, *both in found if name not in {g.symbol for g in both if g.known}] == []


def test_tissues_and_families_are_known():
    used = {tissue for kind in TYPES for tissue in kind.tissues}
    assert used == {"*", *read_table("tissues.tsv")["tissue"]}
    assert LINEAGES.keys() <= {kind.family for kind in TYPES}


def test_size():
    assert sum(path.stat().st_size for path in DATA.rglob("*")) < 15e6
