from unittest import mock

import pytest
from train_in_batches import main

from pyg_lib.nn import rgcn_conv


def test_learns_from_two_workers_through_relational_matmul(folder, device, capsys):
    with mock.patch.object(rgcn_conv, "relational_matmul", wraps=rgcn_conv.relational_matmul) as op:
        main([str(folder), "--device", str(device), "--batch-size", "16"])
    assert op.call_count == 2 * (20 * 3 + 1)
    assert capsys.readouterr().out.splitlines()[-1] == "test accuracy 1.000"


def test_bad_arguments_end_with_a_message(folder, capsys):
    with pytest.raises(SystemExit):
        main([str(folder), "--workers", "-1"])
    assert "--workers: must not be negative" in capsys.readouterr().err
    with pytest.raises(SystemExit, match=r"^error: .*nowhere"):
        main([str(folder / "nowhere")])
