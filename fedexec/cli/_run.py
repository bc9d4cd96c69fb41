"""`run.json`: all that a run's folder needs, beside the checkpoint, to resume and to predict."""

from __future__ import annotations

import json
import pathlib
from typing import Any

import attrs
import numpy as np

from fedexec import learning
from fedexec._atomic import replacing
from fedexec.cli._recipe import make_process
from fedexec.cli._task import TASKS, Task
from fedexec.data import ClientData, Schema, Standardizer

FILE, _FORMAT = "run.json", 1


@attrs.frozen(eq=False)
class Run:
    settings: dict[str, Any]
    fingerprint: str
    """Of the rows that were read."""
    clients: int
    schema: Schema
    standardizer: Standardizer
    task: Task

    def process(self) -> learning.LearningProcess:
        return make_process(self.settings, self.task, len(self.schema.inputs), self.clients)

    def prepare(self, clients: ClientData) -> ClientData:
        return clients.map(lambda x, y: (self.standardizer(x), self.task.targets(y)), pooled=True)

    def save(self, folder: pathlib.Path) -> None:
        fields = {
            "format": _FORMAT,
            **attrs.asdict(self),
            "standardizer": {k: v.tolist() for k, v in attrs.asdict(self.standardizer).items()},
            "task": {"kind": self.task.kind, **attrs.asdict(self.task)},
        }
        with replacing(folder / FILE) as file:
            file.write(json.dumps(fields, indent=1, sort_keys=True).encode() + b"\n")

    @classmethod
    def load(cls, folder: pathlib.Path) -> Run:
        path = folder / FILE
        if not path.is_file():
            raise ValueError(f"{folder} is no folder of `fedexec train`: it has no {FILE}.")
        try:
            fields = json.loads(path.read_bytes())
            if (version := fields.pop("format")) <= _FORMAT:
                statistics = {
                    name: np.array(v, float) for name, v in fields["standardizer"].items()
                }
                fields["standardizer"] = Standardizer(**statistics)
                fields["schema"] = Schema.from_dict(fields["schema"])
                fields["task"] = TASKS[fields["task"].pop("kind")](**fields["task"])
                run = cls(**fields)
                run.process(), int(run.settings["rounds"])  # Checks the settings.
                return run
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"{path} is damaged: {type(error).__name__}: {error}") from error
        raise ValueError(
            f"{path} has format {version}, and this fedexec reads up to {_FORMAT}. Upgrade fedexec."
        )
