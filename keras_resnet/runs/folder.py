"""The layout of a run's folder."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from keras_resnet.errors import InputError, Location, local_path
from keras_resnet.runs.config import RunConfig
from keras_resnet.weights.finding import RUN_MODEL


@dataclasses.dataclass(frozen=True)
class RunFolder:
    path: Path

    config = property(lambda self: self.path / "config.json")
    history = property(lambda self: self.path / "history.csv")
    result = property(lambda self: self.path / "result.json")  # Written last: it marks a finished run.
    report = property(lambda self: self.path / "report.html")
    model = property(lambda self: self.path / RUN_MODEL)
    export = property(lambda self: self.path / "export")
    checkpoints = property(lambda self: self.path / "checkpoints")
    tensorboard = property(lambda self: self.path / "tensorboard")
    held_out = property(lambda self: self.path / "held_out.json")
    inventory = property(lambda self: self.path / "inventory.npz")
    cache = property(lambda self: self.path / "cache")
    lock = property(lambda self: self.path / ".lock")

    @classmethod
    def finished(cls, location: Location) -> "RunFolder":
        run = cls(local_path("run", location))
        run.read_config()
        if not run.model.exists():
            raise InputError(f"The run in {run.path} has not finished. Give its train command again to resume it.")
        return run

    def read_result(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.result.read_bytes()))
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.result} is damaged. Delete it, and the same command writes it again.") from error

    def read_config(self) -> RunConfig:
        if not self.config.exists():
            raise InputError(f"{self.path} is not a run: it has no config.json written by train. Name another folder.")
        return RunConfig.read(self.config)
