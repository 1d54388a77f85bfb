import gzip

import pytest
from graph_folder import FolderError, read_graph

FILES = {
    "edges": "head\trelation\ttail\n10\t5\t11\n12\t7\t10\n13\t5\t11\n",
    "train": "node\tlabel\n12\t1\n10\t0\n",
    "test": "node\tlabel\n13\t0\n",
}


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


@pytest.mark.parametrize(
    ("suffix", "rewrite"),
    [
        (".tsv", str),
        (".tsv.gz", str),
        (".csv.gz", lambda text: text.replace("\t", ", ")),
        (".csv", lambda text: "\ufeff" + text.title().replace("\t", ";").replace("\n", "\r\n")),
        (".csv", with_names),
        (".tsv", lambda text: text.replace("\t10", "\t10.0")),
        (".tsv", lambda text: text.replace("\t10", "\te\u0301").replace("10", "é")),
        (".tsv", with_other_columns),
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
        ("edges", b"", "cannot be read as a table"),
        ("edges", b"10\t5\t11\n", r"line 1 must name the columns \['head', 'relation', 'tail'\]"),
        ("edges", b"head\trelation\ttail\n", "has no rows"),
        ("edges", b"head\trelation\ttail\n1\t2\t3\n\n1\t2\n", "line 4: tail '' is empty"),
        ("edges", b"head\trelation\ttail\n1\t2\t3\t4\n", "Expected 3 fields in line 2, saw 4"),
        ("edges", b'head\trelation\ttail\n1\t2\t"3\n4\t5\t6\n', "cannot be read as a table"),
        ("edges", b'head\trelation\ttail\n1\t2\t"3\n4\t5\t6"\n', "line 2: tail .* spans lines"),
        ("train", b"node\tlabel\nG\xf6del\t0\n", "is not UTF-8"),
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
    with pytest.raises(FolderError, match=r"but it has \['edges.tsv', 'edges.csv'\]"):
        read_graph(tmp_path)
