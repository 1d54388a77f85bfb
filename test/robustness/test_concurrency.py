"""Every kernel from several threads and streams at once, and after a fork."""

import os
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
from calls import every_call, same

THREADS = 4


def own_stream(device):
    if device.type != "cuda":
        return nullcontext()
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.default_stream())
    return torch.cuda.stream(stream)


def test_threads_that_share_their_inputs(device):
    calls = every_call(device, *((20_000, 256) if device.type == "cuda" else (3000, 24)))
    start = threading.Barrier(THREADS)

    def work(seed):
        start.wait()
        with own_stream(device):
            names = random.Random(seed).sample(2 * list(calls), 2 * len(calls))
            results = [(name, calls[name]()) for name in names]
            torch.get_device_module(device).synchronize()
        return results

    # The threads go first, so that they also race to fill the caches.
    with ThreadPoolExecutor(THREADS) as pool:
        results = [result for each in pool.map(work, range(THREADS)) for result in each]
    expected = {name: call() for name, call in calls.items()}
    assert [name for name, result in results if not same(result, expected[name])] == []


def test_every_kernel_keeps_to_the_current_stream(cuda):
    calls = every_call(cuda, 2000, 64)
    for name, call in calls.items():
        expected = call()
        torch.cuda.synchronize()
        torch.cuda._sleep(200_000_000)  # A kernel that strays here comes too late.
        with torch.cuda.stream(torch.cuda.Stream()):
            assert same(call(), expected), name


# Torch's own threaded ops hang after a fork, so a loader's worker goes down to one thread too.
FORK = """
import os, signal, torch
from calls import every_call, same

calls = every_call("cpu", 6000, 24)

def run(threads):
    torch.set_num_threads(threads)
    return [result for call in calls.values() for result in call()]

alone, threaded = run(1), run(2)
if os.fork() == 0:
    signal.alarm(300)
    os._exit(not same(run(1), alone))
assert os.wait()[1] == 0
assert same(run(2), threaded)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_fork_after_threaded_calls():
    # With a GPU in sight, torch refuses to run a backward pass on both sides of a fork.
    environment = {"PYTHONPATH": os.pathsep.join(sys.path), "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-c", FORK]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
