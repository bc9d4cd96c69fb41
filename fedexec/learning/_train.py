"""The training loop: sampling, evaluation, progress, a log of metrics, and checkpoints."""

import contextlib
import json
import math
import pathlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from fedexec._atomic import replacing
from fedexec.data import ClientData
from fedexec.learning._checkpoint import Path, load, save
from fedexec.learning._evaluation import fed_eval
from fedexec.learning._process import LearningProcess
from fedexec.learning._state import State

Record = dict[str, Any]


def train(
    process: LearningProcess,
    cohorts: ClientData | Callable[[int], ClientData],
    rounds: int,
    *,
    held_out: ClientData | None = None,
    evaluate_every: int = 10,
    folder: Path | None = None,
    checkpoint_every: int = 10,
    resume: bool = False,
    progress: bool = True,
    on_round: Callable[[State, Record], object] = lambda state, record: None,
) -> tuple[State, list[Record]]:
    """Trains until `rounds` rounds are done. Returns the state, and each round's metrics.

    Args:
        cohorts: A sampler, which is any function of the round; or the clients of every round.
        held_out: Clients to evaluate on, every `evaluate_every` rounds and after the last.
        folder: It gets `metrics.jsonl`, with a line a round, and `checkpoint.zip`, which is
            written every `checkpoint_every` rounds and when training ends for any reason.
        resume: Continues the run in `folder`, if there is one. Otherwise one there is refused.
        progress: Whether to show a progress bar on a terminal.
        on_round: Called with the state and the metrics after each round.
    """
    if rounds < 0 or min(evaluate_every, checkpoint_every) < 1 or (resume and folder is None):
        raise ValueError(
            "Expected rounds >= 0, intervals of at least 1, and a `folder` to resume from; got "
            f"{rounds}, {evaluate_every}, {checkpoint_every} and {folder}."
        )
    state, history = process.initialize(), list[Record]()
    evaluate = _evaluation(process, state, held_out)
    run = None if folder is None else _RunFolder(pathlib.Path(folder))
    if run:
        state, history = run.open(state, resume=resume)
    saved = first = int(state.round)
    try:
        with _progress_bar(first, rounds, is_shown=progress) as advance:
            for number in range(first + 1, rounds + 1):
                cohort = cohorts(number - 1) if callable(cohorts) else cohorts
                new, metrics = process.next(state, cohort)
                if evaluate and (number % evaluate_every == 0 or number == rounds):
                    metrics["held_out"] = evaluate(new)
                history.append(_plain({"round": number, **metrics}))
                if run:
                    run.log(history[-1])
                state = new  # Only now, so that no checkpoint is ahead of the log.
                # The first shows at once whether this state can be saved.
                if run and (number % checkpoint_every == 0 or number == 1):
                    save(run.checkpoint, state)
                    saved = number
                advance(history[-1])
                on_round(state, history[-1])
    finally:
        if run and state.round > saved:
            save(run.checkpoint, state)
    return state, history


def _evaluation(process: LearningProcess, state: State, clients: ClientData | None) -> Any:
    if clients is None:
        return None
    batch_size = process.batching.batch_size and max(process.batching.batch_size, 32)
    if process.model.state is not None:  # It is compiled for each size up to this.
        batch_size = process.batching.batch_size
    evaluate = fed_eval(
        process.model, batch_size=batch_size, metrics_by_client=process.metrics_by_client
    )
    evaluate(state, clients.take([]) if isinstance(clients, ClientData) else clients)  # Fails now.
    if (privacy := process.aggregator.privacy) and {*privacy.sampler.population} & {*clients}:
        raise ValueError(
            "`held_out` shares client ids with the private population. Evaluation adds no noise, "
            "so the epsilon would be false. Evaluate on other clients, or on public data."
        )
    return lambda state: evaluate(state, clients)


class _RunFolder:
    def __init__(self, folder: pathlib.Path) -> None:
        self.checkpoint, self._metrics = folder / "checkpoint.zip", folder / "metrics.jsonl"

    def open(self, first: State, *, resume: bool) -> tuple[State, list[Record]]:
        """Where to start, and the metrics up to there."""
        if not resume and (self.checkpoint.exists() or self._metrics.exists()):
            raise FileExistsError(
                f"{self.checkpoint.parent} holds another run. Pass resume=True to continue it, "
                "or choose another folder."
            )
        if not self.checkpoint.exists():
            if self._metrics.exists():
                raise FileNotFoundError(
                    f"{self._metrics} cannot be continued without {self.checkpoint}. "
                    "Put that back, or choose another folder."
                )
            save(self.checkpoint, first)
        state = load(self.checkpoint, first)
        if not self._metrics.exists():
            return state, []
        # Rounds after the checkpoint run again, and a kill may have cut the last line short.
        lines = self._metrics.read_bytes().splitlines(keepends=True)
        try:
            records = [json.loads(line) for line in lines if line.endswith(b"\n")]
            history = [record for record in records if record["round"] <= state.round]
        except (ValueError, LookupError, TypeError) as error:
            raise ValueError(f"{self._metrics} is damaged: {error}") from error
        with replacing(self._metrics) as file:
            file.writelines(map(_line, history))
        return state, history

    def log(self, record: Record) -> None:
        with self._metrics.open("ab") as file:
            file.write(_line(record))


def _line(record: Record) -> bytes:
    return json.dumps(record).encode() + b"\n"


def _plain(value: Any) -> Any:
    """What JSON can hold, which has no NaN and no infinity: those become None."""
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextlib.contextmanager
def _progress_bar(first: int, rounds: int, *, is_shown: bool) -> Iterator[Callable[[Record], None]]:
    from rich import console, progress  # Most programs that import `learning` show no bar.

    screen = console.Console(stderr=True)
    with progress.Progress(
        "round",
        progress.MofNCompleteColumn(),
        progress.BarColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        "{task.description}",
        console=screen,
        disable=not (is_shown and (screen.is_terminal or screen.is_jupyter)),
    ) as bar:
        task = bar.add_task("", total=rounds, completed=first)

        def advance(record: Record) -> None:
            shown = (name for name in ("loss", "epsilon") if record.get(name) is not None)
            text = "  ".join(f"{name} {record[name]:.4g}" for name in shown)
            bar.update(task, advance=1, description=text)

        yield advance
