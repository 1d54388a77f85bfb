import sys
from pathlib import Path

import pytest

# The examples are scripts that import their siblings.
sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))


@pytest.fixture
def folder(tmp_path):
    """People whose class shows only in the relation by which their own paper points at a venue."""
    edges = [f"person{i},wrote,paper{i}\npaper{i},field{i % 3},venue{i % 2}" for i in range(60)]
    labels = [f"person{i},class{i % 3}" for i in range(60)]
    (tmp_path / "edges.csv").write_text("\n".join(["head,relation,tail", *edges]))
    (tmp_path / "train.csv").write_text("\n".join(["node,label", *labels[:48]]))
    (tmp_path / "test.csv").write_text("\n".join(["node,label", *labels[48:]]))
    return tmp_path
