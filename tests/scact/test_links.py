"""Peak–gene links, seen through gene activity, which needs no torch."""

import gzip

import anndata as ad
import mudata
import numpy as np
import pandas as pd
import pytest

import scllm
from scllm.knowledge.genes import coordinates

# Before Plus, after Plus, before Minus, after Minus, inside Minus.
PEAKS = ["chr1:8500-9000", "chr1:21000-21500", "chr2:48500-49000", "chr2:61000-61500", "chr2:55000-55500"]
LINKED = [["Plus"], [], [], ["Minus"], ["Minus"]]
GTF = (
    "##format: gtf\n"
    '1\tx\t{kind}\t10000\t20000\t.\t+\t.\tgene_id "G1"; gene_name "Plus";\n'
    '2\tx\t{kind}\t50000\t60000\t.\t-\t.\tgene_id "G2"; gene_name "Minus";\n'
    '2\tx\texon\t59000\t60000\t.\t-\t.\tgene_id "G2"; gene_name "Minus";\n'
)
FILES = {
    "genes.gtf": GTF.format(kind="gene"),
    "transcripts.GTF.gz": GTF.format(kind="transcript"),
    "genes.gff3": "1\tx\tgene\t10000\t20000\t.\t+\t.\tID=a;Name=Plus\n"
    "2\tx\tgene\t50000\t60000\t.\t-\t.\tName=Minus\n",
    "genes.tsv.gz": "symbol\tchr\tstart\tend\tstrand\nPlus\t1\t10000\t20000\t1\nMinus\t2\t50000\t60000\t-1\n",
    "excel.csv": "\ufeffMy genes;;;;\n\nGene Name;Chromosome;START;END;Strand\n"
    "Plus;chr1;10,000;20,000;+\n;;;;\n"
    "Minus;chr2;50,000;60,000;-\nUnplaced;NA;NA;NA;\n",
    "genes.bed": "chr1\t10000\t20000\tPlus\t0\t+\nchr2\t50000\t60000\tMinus\t0\t-\n",
    "peaks.csv": "peak,gene\nchr1_8500_9000,Plus\nchr1_21000_21500,\n"
    "chr2-61000-61500,Minus\n2:55000-55500,Minus\n",
}


def one_peak_each(peaks=PEAKS):
    return ad.AnnData(np.eye(len(peaks), dtype=np.float32), var=pd.DataFrame(index=peaks))


def linked(adata, **options):
    activity = scllm.scact.gene_activity(adata, **options)
    return [activity.var_names[row > 0].to_list() for row in activity.X.toarray()]


@pytest.mark.parametrize("name", FILES)
def test_upstream_follows_the_strand_in_every_kind_of_file(name, tmp_path):
    content = FILES[name].encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    assert linked(one_peak_each(), links=tmp_path / name) == LINKED


def test_a_column_of_var_is_found_or_named():
    adata = one_peak_each()
    adata.var["gene"] = ["Plus", None, "", "Minus", "Minus"]
    adata.var["mine"] = ["A;B", "B", "", "", ""]
    assert linked(adata) == LINKED
    assert linked(adata, links="mine") == [["A", "B"], ["B"], [], [], []]


def test_muons_peak_annotation_is_found():
    adata = one_peak_each()
    # As `muon.atac.tl.add_peak_annotation` leaves it; importing muon takes up to a minute.
    genes = pd.Index(["Plus", "", "", "Minus", "Minus"], name="gene")
    table = pd.DataFrame({"peak": PEAKS, "distance": 0, "peak_type": "distal"}, index=genes)
    adata.uns["atac"] = {"peak_annotation": table}
    assert linked(adata) == LINKED


def test_bundled_coordinates_need_the_build_named():
    gene = coordinates("hg38").set_index("symbol").loc["CD8A"]
    assert gene["strand"] == "-"
    adata = one_peak_each([f"2:{gene['end'] + 1000}-{gene['end'] + 1500}"])
    assert "CD8A" in linked(adata, genome="GRCh38")[0]
    with pytest.raises(ValueError, match="genome="):
        linked(adata)
    with pytest.raises(ValueError, match="hg19"):
        linked(adata, genome="hg19")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "x,y\n1,2\n", "no header"),
        ("a.gtf", "just text\n", "GTF"),
        ("a.gtf", "", "GTF"),
        ("a.gtf.gz", "not gzip", "GTF"),
        ("a.csv", "gene,chr,start,end\nA,9,1,2\n", "genome build"),
    ],
)
def test_unusable_files_are_explained(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(ValueError, match=message):
        linked(one_peak_each(), links=tmp_path / name)


def test_real_atac_without_fragments_or_rna(shared, join, tmp_path):
    mdata = join(atac=ad.read_h5ad(shared / "cells/bone_marrow_atac.h5ad"))
    assert "files" not in mdata["atac"].uns
    scllm.tl.translate_atac(mdata, "gene_activity", links=shared / "knowledge/genes_hg19.tsv.gz")
    assert mdata["rna_translated"].n_vars > 1000
    np.testing.assert_allclose(mdata["rna_translated"].X.expm1().sum(axis=1), 1e4, rtol=1e-3)
    mdata.write(tmp_path / "out.h5mu")
    assert mudata.read_h5mu(tmp_path / "out.h5mu")["rna_translated"].uns["scact"]["method"] == "gene_activity"
