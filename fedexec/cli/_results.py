"""What `fedexec train` shows and keeps of a finished run."""

from __future__ import annotations

import importlib.util
import json
import pathlib
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from fedexec import learning
from fedexec._atomic import replacing
from fedexec.cli._output import as_cell, say, write_csv
from fedexec.cli._task import Task
from fedexec.data import ClientData


@attrs.frozen(eq=False)
class Results:
    task: Task
    history: Sequence[Mapping[str, Any]]
    trained: Mapping[str, Any]
    baseline: Mapping[str, Any]

    @classmethod
    def of(
        cls,
        task: Task,
        model: learning.Model,
        state: learning.State,
        history: Sequence[Mapping[str, Any]],
        held_out: ClientData,
    ) -> Results:
        """The model's first weights are the trivial baseline. See `make_model`."""
        evaluate = learning.fed_eval(model, metrics_by_client=True)
        return cls(task, history, evaluate(state, held_out), evaluate(model.params, held_out))

    @property
    def curve(self) -> dict[int, float]:
        """The held-out score by round."""
        scored = (record for record in self.history if "held_out" in record)
        scores = {record["round"]: self.task.score(record["held_out"]) for record in scored}
        return {0: self.task.score(self.baseline), **scores}

    def show(self) -> None:
        task, curve = self.task, [*self.curve.items()]
        say(f"\nround  held-out {task.score_name}")
        for index in sorted({*np.linspace(0, len(curve) - 1, 6).round().astype(int).tolist()}):
            say(f"{curve[index][0]:5}  {task.show(curve[index][1])}")
        score, baseline = task.score(self.trained), task.score(self.baseline)
        say(
            f"\nHeld-out {task.score_name}: {task.show(score)} "
            f"(baseline, {task.baseline_name}: {task.show(baseline)})"
        )
        scores = {id_: task.score(own) for id_, own in self.trained["by_client"].items()}
        order = sorted(scores, key=lambda id_: task.badness(scores[id_]))
        low, median, high = map(task.show, np.quantile([*scores.values()], [0.25, 0.5, 0.75]))
        say(
            f"Over {len(scores):,} held-out clients: median {median}, middle half {low} to {high}, "
            f"best {task.show(scores[order[0]])}, worst {task.show(scores[order[-1]])} "
            f"({order[-1]!r})"
        )
        if not task.badness(score) < task.badness(baseline):
            say("The model does not beat the baseline. Try --model mlp, or other features.")
        if diverged := sum(record["non_finite_clients"] for record in self.history):
            say(f"{diverged:,} client updates were not finite. Try a lower --learning-rate.")

    def save(self, folder: pathlib.Path) -> None:
        task, baselines = self.task, self.baseline["by_client"]
        summary = {"task": task.kind, "metric": task.score_name, "rounds": len(self.history)}
        summary |= {"score": task.score(self.trained), "baseline": task.score(self.baseline)}
        with replacing(folder / "summary.json") as file:
            file.write(json.dumps(summary, indent=1).encode() + b"\n")
        rows = (
            [
                as_cell(id_),
                own["num_examples"],
                *(f"{task.score(m):.6g}" for m in (own, baselines[id_])),
            ]
            for id_, own in self.trained["by_client"].items()
        )
        with replacing(folder / "clients.csv") as file:
            write_csv(file, [["client", "held_out_rows", task.score_name, "baseline"], *rows])
        if importlib.util.find_spec("matplotlib"):
            self._plot(folder / "curve.png")
        else:
            say("The learning curve needs matplotlib: pip install 'fedexec[plot]'")

    def _plot(self, path: pathlib.Path) -> None:
        from matplotlib.figure import Figure

        figure, curve = Figure(figsize=(9, 3.5), layout="constrained"), self.curve
        left = figure.add_subplot(1, 2, 1, xlabel="round", title="Training loss")
        left.plot(*zip(*((r["round"], r["loss"]) for r in self.history), strict=True))
        title = f"Held-out {self.task.score_name}"
        right = figure.add_subplot(1, 2, 2, xlabel="round", title=title)
        right.plot([*curve], [*curve.values()], marker=".", label="model")
        right.axhline(curve[0], color="grey", linestyle="--", label=self.task.baseline_name)
        right.legend()
        with replacing(path) as file:
            figure.savefig(file, format="png")
