import pathlib
import re
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).parent.parent
MNIST = ROOT.parent / "shared" / "data" / "mnist"


def run_example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.skipif(not MNIST.exists(), reason="needs the MNIST and QMNIST files")
@pytest.mark.slow
def test_mnist_by_writer():
    output = run_example("mnist_by_writer.py", MNIST)
    assert "539 training writers" in output
    assert float(re.search(r"round 400: .* test accuracy ([\d.]+)%", output)[1]) >= 96.3


def test_median_strategy():
    assert run_example("median_strategy.py") == "JaxStrategy: 200.0\nMedianStrategy: 21.0\n"


def test_logging_strategy(capfd):
    assert run_example("logging_strategy.py") == "7 of 10 clients reported\n"
    assert "federated_sum: {int32}@CLIENTS -> int32@SERVER" in capfd.readouterr().err


@pytest.mark.slow
def test_the_thread_pool_strategy_is_short_and_passes_the_whole_kit():
    assert (ROOT / "examples" / "thread_pool_strategy.py").read_text().count("\n") < 100
    assert run_example("thread_pool_strategy.py").endswith("\n23 passed.\n")


def test_different_weights_per_client():
    subsets, rows = run_example("different_weights_per_client.py").splitlines()
    assert float(subsets.rpartition(" ")[2]) > 0.9
    assert re.search(r": (\d+) of 100000 changed, \1 used, accuracy 1.00", rows)


def test_gather_client_weights():
    best, everyone = map(float, re.findall(r"\d\.\d+", run_example("gather_client_weights.py")))
    assert best > 0.9 > everyone
