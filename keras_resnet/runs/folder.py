"""The layout of a run's folder."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np

from keras_resnet.data.examples import DataSet
from keras_resnet.data.inventory import Inventory
from keras_resnet.data.seen import Seen
from keras_resnet.data.sources.listing import NONE
from keras_resnet.data.sources.opening import open_data
from keras_resnet.errors import InputError, Location, local_path
from keras_resnet.runs.config import RunConfig
from keras_resnet.runs.migrations import FEWER_SPLITS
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

    def open_data(self, data: Any, **stated: Any) -> DataSet:
        """The run's own data, read as the run read it."""
        config = self.read_config()
        record = config.data
        options = {
            "label": tuple(record.label or ()),
            "group": record.group,
            "splits": tuple(record.splits or ()),
            "classes": config.task.names,
            "held_out": record.split,
            "pixel_range": config.framing.pixel_range,
            **{name: value for name, value in stated.items() if value},
        }
        found = open_data(data, type(config.task), **options)
        if found.split != "all" and self.held_out.exists() and not options["splits"] and config.release in FEWER_SPLITS:
            return open_data(data, type(config.task), **options | {"splits": (NONE,)})
        return found

    def read_held_out(self) -> list[str] | None:
        """The images' names, if the run has split its data itself."""
        try:
            return list(json.loads(self.held_out.read_bytes())) if self.held_out.exists() else None
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.held_out} is damaged. Restore it, or delete it to split anew.") from error

    def training_images(self) -> Seen:
        """From the inventory. The models of formats 1 and 2 have no note of them."""
        inventory = Inventory.load(self.inventory)
        rows = np.setdiff1d(np.arange(len(inventory.names)), inventory.rows_of(self.read_held_out() or []))
        return Seen(np.unique(inventory.entries["digest"][rows[: self.read_config().data.train_examples]]))

    def read_config(self) -> RunConfig:
        if not self.config.exists():
            raise InputError(f"{self.path} is not a run: it has no config.json written by train. Name another folder.")
        return RunConfig.read(self.config)
