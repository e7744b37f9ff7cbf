import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scllm.scact.peaks import overlaps, parse_peak

positions = st.integers(0, 10**10)
chromosomes = st.sampled_from(["1", "22", "X", "2L", "IV", "SCAFFOLD_12"])


@given(
    chromosomes,
    positions,
    st.integers(0, 10**6),
    st.sampled_from(["chr", "Chr", ""]),
    st.sampled_from([":-", "--", "__", ".."]),
)
def test_every_style_of_name_reads_alike(chrom, start, length, prefix, marks):
    name = f"{prefix}{chrom}{marks[0]}{start}{marks[1]}{start + length}"
    assert parse_peak(name) == (chrom, start, start + length)


@given(
    st.one_of(
        st.text(), st.text("chrX0123456789:-_,. \n٣²", max_size=30), st.from_regex(r"\w{0,4}[-:_]\d+[-_]\d+")
    )
)
def test_any_text_is_a_valid_interval_or_is_refused(text):
    if peak := parse_peak(text):
        chrom, start, end = peak
        assert chrom
        assert 0 <= start <= end < 10**12
        assert str(end) in text.replace(",", "")


@pytest.mark.parametrize(
    "names",
    [
        ["chrUn_KI270742v1:10-20", "KI270742.1-10-20", "chrUn-KI270742v1-10-20", "KI270742.1_10_20"],
        ["chr1_GL456210_random_10_20", "GL456210.1:10-20"],
        ["chrM:10-20", "MT-10-20"],
        ["chr1:1,000-2,000", " 1-1000-2000 "],
    ],
)
def test_aliases_read_alike(names):
    (peak,) = set(map(parse_peak, names))
    assert peak is not None


@pytest.mark.parametrize(
    "name",
    ["CD3E", "NKX2-1", "chr1:20-10", "chr1:10", "chr:1-2", "", "chr1:1-" + "9" * 5000, "1-" * 10**6],
    ids=range(8),
)
def test_other_names_are_refused(name):
    assert parse_peak(name) is None


tables = st.lists(st.tuples(st.sampled_from("AB"), st.integers(0, 30), st.integers(1, 15)), min_size=1).map(
    lambda rows: pd.DataFrame([(c, s, s + n) for c, s, n in rows], columns=["chrom", "start", "end"])
)


@given(tables, tables)
def test_overlaps_agree_with_comparing_all_pairs(first, second):
    expected = [
        [a.Index, b.Index]
        for a in first.itertuples()
        for b in second.itertuples()
        if a.chrom == b.chrom and a.start < b.end and b.start < a.end
    ]
    assert sorted(np.column_stack(overlaps(first, second)).tolist()) == expected
