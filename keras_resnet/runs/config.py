"""Every setting of a run, as it was resolved before the first step."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from keras_resnet import __version__
from keras_resnet.errors import InputError
from keras_resnet.framing import Framing
from keras_resnet.runs.migrations import FORMAT_VERSION, migrate_config
from keras_resnet.runs.recipes import Recipe
from keras_resnet.storage import write_json
from keras_resnet.tasks import Task, task_from_notes


@dataclasses.dataclass(frozen=True)
class DataRecord:
    location: str
    fingerprint: str
    train_examples: int
    split: str
    held_out_examples: int
    label: list[str] | None = None
    skip_broken: bool = False
    group: str | None = None
    splits: list[str] | None = None


@dataclasses.dataclass(frozen=True)
class RunConfig:
    """A field that is added with a default breaks no stored run."""

    model: dict[str, Any]  # What `NamedModel` or `OwnModel` says of itself.
    task: Task
    framing: Framing
    recipe: Recipe
    data: DataRecord
    seed: int
    execution: dict[str, Any]  # Of the first start. A resume may compute differently.
    augment_layer: dict[str, str] | None = None  # The user's own code is known by its name and a digest.
    loss: dict[str, str] | None = None
    class_weight: dict[str, float] | None = None
    reasons: list[str] | None = None  # For a model and a recipe that a search chose.
    calibrates: bool = True
    release: str = __version__

    def as_json(self) -> dict[str, Any]:
        fields = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self), "task": self.task.notes()}
        fields["data"]["class_names"] = fields["task"].pop("names")
        return json.loads(json.dumps(fields))

    def write(self, path: Path) -> None:
        write_json(path, self.as_json())

    @classmethod
    def read(cls, path: Path) -> "RunConfig":
        try:
            fields = json.loads(path.read_bytes())
            version = int(fields.pop("format_version"))
            if version <= FORMAT_VERSION:
                return cls._from_json(migrate_config(fields, version))
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(
                f"{path} is damaged, or was not written by train ({type(error).__name__}: {error}). "
                "Restore it, or name another folder."
            ) from error
        raise InputError(
            f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade keras_resnet."
        )

    @classmethod
    def _from_json(cls, fields: dict[str, Any]) -> "RunConfig":
        parts: dict[str, Any] = {
            "model": {"name": fields["model"]["name"], **fields["model"]},
            "task": task_from_notes({**fields["task"], "names": fields["data"].pop("class_names")}),
            "framing": Framing(**fields["framing"]),
            "recipe": Recipe(**{**fields["recipe"], "drops": tuple(fields["recipe"]["drops"])}),
            "data": DataRecord(**fields["data"]),
        }
        return cls(**fields | parts)

    def differences(self, stated: dict[str, Any]) -> list[str]:
        """Where settings, nested as in config.json, contradict these. One that is not on record cannot."""
        return _differences(self.as_json(), json.loads(json.dumps(stated)), "")


def _differences(recorded: dict[str, Any], stated: dict[str, Any], prefix: str) -> list[str]:
    found = []
    for key, value in stated.items():
        name, before = prefix + key, recorded.get(key, value)
        if isinstance(value, dict) and isinstance(before, dict) and key != "class_weight":
            found += _differences(before, value, f"{name}.")
        elif before != value:
            found.append(f"{name} was {before!r} and is now {value!r}")
    return found
