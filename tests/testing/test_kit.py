import numpy as np
import pytest

import fedexec as fx
from fedexec.language import INTRINSICS
from fedexec.strategies import JaxStrategy, LocalStrategy
from fedexec.testing import StrategyTests, check_strategy, disagreement
from tests.testing.faults import FAULTS


class TestLocal(StrategyTests):
    strategy = "local"


class TestJax(StrategyTests):
    strategy = JaxStrategy


def all_but(*names):
    return {"values", *INTRINSICS} - {*names}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught_as_a_wrong_outcome_of_its_intrinsic(name):
    uri, strategy = FAULTS[name]
    report = check_strategy(strategy, skip=all_but(uri))
    assert not report.ok
    assert report[uri].status == "failed"
    # A slip in planting the fault would be caught too, but would prove nothing.
    assert "raised in" not in report[uri].failure.difference


@pytest.mark.slow
def test_a_fault_is_not_blamed_on_the_intrinsics_whose_laws_use_it():
    report = check_strategy(FAULTS["drops_the_last_client"][1])
    assert [row.intrinsic for row in report.rows] == ["values", *INTRINSICS]
    assert [row.intrinsic for row in report.rows if not row.ok] == ["federated_sum"]


def test_a_law_catches_a_fault_that_needs_two_intrinsics():
    class ForgetsPendingMaps(JaxStrategy):
        def compute_federated_sum(self, arg):
            if any(cell.node for cell in arg.reference.cells):
                arg = self.executor.create_value([], arg.type_signature)
            return super().compute_federated_sum(arg)

    uses = "federated_sum", "federated_map", "federated_apply"
    report = check_strategy(ForgetsPendingMaps, skip=all_but(*uses))
    assert report["federated_sum"].failure.case.startswith("law: sum(-x) = -sum(x)")


def test_a_failure_shows_a_small_input_the_expected_and_the_actual():
    uri, strategy = FAULTS["is_wrong_above_100_clients"]
    failure = check_strategy(strategy, skip=all_but(uri))[uri].failure
    assert failure.input.startswith("101 clients: [")
    assert len(failure.input) < 120
    assert 0 < abs(float(failure.expected) - float(failure.actual)) < 0.1
    assert all(f"{part}:" in str(failure) for part in ("input", "expected", "actual"))


def test_a_crash_is_a_failure_that_names_its_line():
    class Crashing(LocalStrategy):
        def compute_federated_max(self, arg):
            return {}["oops"]

    failure = check_strategy(Crashing, skip=all_but("federated_max"))["federated_max"].failure
    assert failure.actual == "KeyError: 'oops'"
    assert f"compute_federated_max, at {__file__}" in failure.difference


def test_what_is_not_implemented_does_not_pass_unless_it_is_skipped():
    report = check_strategy(fx.FederatingStrategy)
    assert [row.status for row in report.rows] == ["passed"] + ["not implemented"] * len(INTRINSICS)
    assert not report.ok
    assert "federated_sum                   not implemented" in str(report)
    assert check_strategy(fx.FederatingStrategy, skip=INTRINSICS).ok
    with pytest.raises(ValueError, match=r"Cannot skip 'median'.*federated_mean"):
        check_strategy("local", skip=["mean", "median"])


@pytest.mark.parametrize(
    ("actual", "message"),
    [
        ({"a": np.float32([1, 2.0000002])}, None),
        ({"a": np.float32([1, 2.1])}, "result.a[1] is 2.1, not 2.0"),
        ({"a": np.float32([1, np.nan])}, "result.a[1] is nan, not 2.0"),
        ({"a": np.float64([1, 2])}, "result.a is float64[2], not float32[2]"),
        ({"b": np.float32([1, 2])}, "result has the fields ['b'], not ['a']"),
    ],
)
def test_disagreement(actual, message):
    assert disagreement(actual, {"a": np.float32([1, 2])}, slack=1) == message
