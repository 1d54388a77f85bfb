import os
import socket
import subprocess
import sys
from unittest import mock

import pytest
import train_in_batches
from train_in_batches import main

from pyg_lib.nn import rgcn_conv


@pytest.mark.slow
def test_learns_from_two_workers_through_relational_matmul(folder, device, capsys):
    with mock.patch.object(rgcn_conv, "relational_matmul", wraps=rgcn_conv.relational_matmul) as op:
        main([str(folder), "--device", str(device), "--batch-size", "16"])
    assert op.call_count == 2 * (20 * 3 + 1)
    assert capsys.readouterr().out.splitlines()[-1] == "test accuracy 1.000"


@pytest.mark.slow
def test_two_ranks_learn_under_torchrun(folder, device):
    # With 47 seeds, an even split would leave one rank a batch more than the other.
    labels = (folder / "train.csv").read_text().splitlines()
    (folder / "train.csv").write_text("\n".join(labels[:-1]))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    flags = [f"--device={device.type}", "--batch-size=23", "--epochs=25", "--workers=1"]
    path = os.pathsep.join(sys.path)  # The pyg_lib under test need not be installed.
    result = subprocess.run(
        [*torchrun, *loopback, train_in_batches.__file__, folder, *flags],
        env={
            **os.environ,
            "GLOO_SOCKET_IFNAME": "lo",
            "NCCL_SOCKET_IFNAME": "lo",
            "PYTHONPATH": path,
        },
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert [line for line in result.stdout.splitlines() if "accuracy" in line] == [
        "test accuracy 1.000"
    ]


def test_bad_arguments_end_with_a_message(folder, capsys):
    with pytest.raises(SystemExit):
        main([str(folder), "--workers", "-1"])
    assert "--workers: must not be negative" in capsys.readouterr().err
    with pytest.raises(SystemExit, match=r"^error: .*nowhere"):
        main([str(folder / "nowhere")])
