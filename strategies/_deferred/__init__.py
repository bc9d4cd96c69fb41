"""Recording intrinsics, and planning them as client stages. It knows nothing of where those run."""

from fedexec.strategies._deferred._explanation import SlowPath, note
from fedexec.strategies._deferred._pending import Cell, Handle, Node
from fedexec.strategies._deferred._planner import fold_cohort
from fedexec.strategies._deferred._pretraced import Pretraced
from fedexec.strategies._deferred._stage import Partial, Program, Stage, Step, bytes_of
from fedexec.strategies._deferred._strategy import DeferringStrategy, trace_to_fuse

__all__ = [
    "Cell",
    "DeferringStrategy",
    "Handle",
    "Node",
    "Partial",
    "Pretraced",
    "Program",
    "SlowPath",
    "Stage",
    "Step",
    "bytes_of",
    "fold_cohort",
    "note",
    "trace_to_fuse",
]
