import gzip

import pytest
from graph_folder import FolderError, read_graph, read_triples

FILES = {
    "edges": "head\trelation\ttail\n10\t5\t11\n12\t7\t10\n13\t5\t11\n",
    "train": "node\tlabel\n12\t1\n10\t0\n",
    "test": "node\tlabel\n13\t0\n",
}
HEADER, NOTES = b"head,relation,tail\n", b"head,relation,tail,note\n"


def write(folder, suffix=".tsv", rewrite=lambda text: text):
    for name, text in FILES.items():
        data = rewrite(text).encode()
        (folder / (name + suffix)).write_bytes(gzip.compress(data) if "gz" in suffix else data)


def with_names(text):
    names = {"10": '"Curie, M."', "11": "NA", "12": "Gödel", "13": "null", "5": "cites", "0": "x"}
    rows = [line.split("\t") for line in text.splitlines()]
    return "\n".join(",".join(names.get(cell, cell) for cell in row) for row in rows)


def with_other_columns(text):
    return "".join("\t".join(["note", *line.split()[::-1]]) + "\n" for line in text.splitlines())


def with_notes(separator, *notes):
    def rewrite(text):
        rows = zip(text.splitlines(), notes, strict=False)
        return "\n".join(separator.join([*line.split(), note]) for line, note in rows)

    return rewrite


@pytest.mark.parametrize(
    ("suffix", "rewrite"),
    [
        (".tsv", str),
        (".tsv.gz", str),
        (".csv.gz", lambda text: text.replace("\t", ", ")),
        (".csv", lambda text: "\ufeff" + text.title().replace("\t", ";").replace("\n", "\r\n")),
        (".csv", with_names),
        (".tsv", lambda text: text.replace("10", "10.0") if "head" in text else text),
        (".tsv", lambda text: text.replace("10", "-3" if "head" in text else "-3.0")),
        (".tsv", lambda text: text.replace("10", str(2**63)).replace("11", str(2**63 + 1))),
        (".tsv", lambda text: text.replace("10", "0e1").replace("11", "0e2")),
        (".tsv", lambda text: text.replace("10", '"Ada"@en').replace("11", '"Ada"@de')),
        (".tsv", lambda text: text.replace("\t10", '\t"10"')),
        (".csv", lambda text: text.replace("\t10", ', "10"').replace("\t", ", ")),
        (".csv", lambda text: text.replace("\t", ",").replace(",10", ',\t"10"')),
        (".csv", lambda text: text.replace("\t", ",").replace(",10", ',\xa0"10"')),
        (".tsv", lambda text: text.replace("10", "x" * 200_000)),
        (".CSV", lambda text: text.replace("\t", ",").replace("\n", "\r")),
        (".csv", lambda text: "sep=;\n" + text.replace("\t", ";")),
        (".csv", lambda text: '\n"My graph,,\n# By me, you, us\n\n' + text.replace("\t", ",")),
        (".tsv", lambda text: text + "\ufeff" + text.upper().splitlines()[0]),
        (".tsv", with_notes("\t", "weight, kg", '"big', "", '12"')),
        (".tsv", with_notes("\t", "note", '"never closed', "", "")),
        (".tsv", with_notes("\t", "note", '"two\nlines"', '"a\ttab"', "")),
        (".csv", with_notes(",", '"weight, kg"', '"two\nlines"', '12"', '"a ""b"", c"')),
        (".tsv", lambda text: text.replace("\t10", "\te\u0301").replace("10", "é")),
        (".tsv", lambda text: text.replace("\t10", "\ta\xa0b").replace("10", "a b")),
        (".tsv", with_other_columns),
        (".csv", lambda text: text.replace("\t", "|").replace("\n", "\n:--- | ---\n", 1)),
        (".tsv", lambda text: "Made on May 3, 2024, by me\n" + text),
        (
            ".tsv",
            lambda text: text.replace("\n", "\tnote\n", 1 + ("head" in text)).replace(
                "10", '"a"@en'
            ),
        ),
        (".tsv", lambda text: text.replace("\n", "\n\n") + "\t\n"),
    ],
)
def test_every_spelling_gives_the_same_graph(tmp_path, suffix, rewrite):
    write(tmp_path, suffix, rewrite)
    graph = read_graph(tmp_path)
    assert (graph.num_nodes, graph.num_relations, graph.num_classes) == (4, 2, 2)
    assert (graph.head.tolist(), graph.tail.tolist()) == ([0, 2, 3], [1, 0, 1])
    assert graph.relation.tolist() == [0, 1, 0]
    assert (graph.train.node.tolist(), graph.train.label.tolist()) == ([2, 0], [0, 1])
    assert (graph.test.node.tolist(), graph.test.label.tolist()) == ([3], [1])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("edges", b"", "line 1: must name the columns"),
        ("edges", b"\n10\t5\t11\n", r"line 2: must name the columns \['head', 'relation', 'tail'"),
        ("edges", b"head,relation,tail,Head\n", "line 1: must name each of .* once"),
        ("edges", HEADER, "line 1: is a header with no rows"),
        ("edges", HEADER + b"1,2,3\n\n1,2\n", "line 4: tail '' is empty"),
        ("edges", b"title\n" + HEADER + b"1,2,3,4\n", "line 3: has 4 cells, but the header has 3"),
        ("edges", b"1,2,3\n" + HEADER + b"4,5,6\n", "line 1: '1,2,3' may be a row"),
        ("edges", HEADER + b"1,2,3\ntail,relation,head\n", "line 3: repeats the header"),
        ("edges", HEADER + b'1,2,3\n1,2,"3\n4,5,6\n', "line 3: opens a quote that is never"),
        ("edges", HEADER + b'1,2,"3\n4"\n', "line 2: tail .* spans lines"),
        ("edges", b'head\trelation\ttail\n1\t2\t"3\n4\t5\t6"\n', "line 2: tail .* opens a quote"),
        ("edges", NOTES + b'1,2,3,"big\n\n4,5,6,12"\n', "line 2: .* swallows line 4"),
        ("edges", b'note,head,relation,tail\n"big,1,2,3\n12",4,5,6\n', "line 2: .* swallows"),
        ("edges", NOTES + b'1,2,3,"a\nb"\n4,5\n', "line 4: tail '' is empty"),
        ("edges", NOTES + b'1,2,3,"a\nb"\n4,5,6,7,8\n', "line 4: has 5 cells"),
        ("edges", HEADER + b"1,r,2\n2,r,1.000\n", "line 3: tail '1.000' .* '1' of line 2"),
        ("edges", HEADER + b"1000,r,1.000\n", "line 2: tail '1.000' .* '1000' of line 2"),
        ("edges", HEADER + b"-3,r,2\n-3.0,r,2\n", "line 3: head '-3.0' .* '-3' of line 2"),
        ("edges", HEADER + b"1,7,2\n1,007,2\n", "line 3: relation '007' .* '7' of line 2"),
        ("edges", HEADER + b"1,r,2\n2,r,NaN\n", "line 3: tail 'NaN' .* missing value"),
        ("edges", HEADER + b"1,r,2\n2,r,None\n", "line 3: tail 'None' .* missing value"),
        ("edges", HEADER + b"1,r,2\n2,r,\\N\n", "line 3: tail .* missing value"),
        ("edges", HEADER + b'1000,r,"1,000.0"\n', "line 2: tail '1,000.0' .* '1000'"),
        ("edges", HEADER + b"1000,r,1 000\n", "line 2: tail '1 000' .* '1000'"),
        ("edges", HEADER + "-3,r,−3\n".encode(), "line 2: tail '−3' .* '-3'"),
        (
            "edges",
            HEADER + b'Big Joe,r,a\na,r,"Big" Joe\n',
            "line 3: tail .* goes on after a quote",
        ),
        ("edges", HEADER + b"a,r,b\n# c,r,d\n", "line 3: head '# c' .* may be a comment"),
        ("edges", b"a;r;b\n" + HEADER + b"c,r,d\n", "line 1: 'a;r;b' may be a row"),
        ("edges", HEADER + b"1,2,3\x004\n", "line 2: has a NUL"),
        ("train", b"node\tlabel\nG\xf6del\t0\n", "line 2: is not UTF-8"),
        ("train", b"node\tlabel\n10\t0\n10.0\t0\n", "line 3: node '10.0' .* '10' of line 2"),
        ("train", b"node\tlabel\n10.000\t0\n", "line 2: node '10.000' is not in edges.tsv"),
        ("test", b"node\tlabel\n10.0\t0\n", "line 2: node '10.0' is also in train.tsv"),
        ("train", b"node\tlabel\n99\t0\n", "line 2: node '99' is not in edges.tsv"),
        ("train", b"node\tlabel\n10\t0\n10\t1\n", "line 3: node '10' is listed twice"),
        ("test", b"node\tlabel\n10\t0\n", "line 2: node '10' is also in train.tsv"),
        ("test", b"node\tlabel\n13\t2\n", "line 2: label '2' is not in train.tsv"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, name, content, cause):
    write(tmp_path)
    (tmp_path / f"{name}.tsv").write_bytes(content)
    with pytest.raises(FolderError, match=rf"{name}\.tsv: .*{cause}"):
        read_graph(tmp_path)


@pytest.mark.parametrize("damage", [lambda data: data[:30], gzip.decompress])
def test_a_damaged_archive(tmp_path, damage):
    write(tmp_path, ".tsv.gz")
    path = tmp_path / "edges.tsv.gz"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(FolderError, match=r"edges\.tsv\.gz: cannot be read"):
        read_graph(tmp_path)


def test_missing_and_ambiguous_files(tmp_path):
    with pytest.raises(FolderError, match="absent: is not a folder"):
        read_graph(tmp_path / "absent")
    with pytest.raises(FolderError, match=r"edges\.tsv.* but it has none"):
        read_graph(tmp_path)
    write(tmp_path, ".tsv")
    write(tmp_path, ".csv")
    with pytest.raises(FolderError, match=r"but it has \['edges.csv', 'edges.tsv'\]"):
        read_graph(tmp_path)


def write_triples(folder, **rows):
    for name, text in (
        {"train": "7,r,8\n8,s,7", "valid": "8.0,r,9", "test": "9,s,6"} | rows
    ).items():
        (folder / f"{name}.csv").write_bytes(HEADER + text.encode())


def test_the_splits_of_triples_share_their_numbering(tmp_path):
    write_triples(tmp_path)
    data = read_triples(tmp_path)
    assert (data.num_nodes, data.num_relations) == (4, 2)
    assert data.train.T.tolist() == [[0, 0, 1], [1, 1, 0]]
    assert (data.valid.T.tolist(), data.test.T.tolist()) == ([[1, 0, 2]], [[2, 1, 3]])


@pytest.mark.parametrize(
    ("name", "rows", "cause"),
    [
        ("train", "7,r,8\n8,s,7\n\n8,s,7", "line 5: repeats line 3 of train.csv"),
        ("valid", "9,r,8\n7.0,r,8", "line 3: repeats line 2 of train.csv"),
        ("test", "8,r,9", "line 2: repeats line 2 of valid.csv"),
        ("test", "7,t,8", "line 2: relation 't' is not in train.csv"),
        ("test", "7,s,NaN", "line 2: tail 'NaN' .* missing value"),
        ("valid", "", "line 1: is a header with no rows"),
    ],
)
def test_bad_triples_are_named_with_the_cause(tmp_path, name, rows, cause):
    write_triples(tmp_path, **{name: rows})
    with pytest.raises(FolderError, match=rf"{name}\.csv: {cause}"):
        read_triples(tmp_path)
