"""What earlier releases stored, in today's form. Their files are left as they are."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

FORMAT_VERSION = 3
FEWER_SPLITS = ("0.1.0", "0.2.0")  # These releases mixed splits that they did not know, such as a column is_valid.

Json = dict[str, Any]


def _from_format_1(config: Json) -> Json:
    """Its fields are format 2's. Its `cifar-fast` used plain momentum, which its stored recipe says."""
    return config


def _from_format_2(config: Json) -> Json:
    """It knew only single labels and centre crops, and its augmentations always mirrored. It did not calibrate."""
    layer = config["augment_layer"]
    return config | {
        "task": {"kind": "single_label"},
        "calibrates": False,
        "recipe": config["recipe"] | {"mirror": True},
        "augment_layer": layer and {"name": layer},
    }


MIGRATIONS: dict[int, Callable[[Json], Json]] = {1: _from_format_1, 2: _from_format_2}


def migrate_config(config: Json, version: int) -> Json:
    for step in range(version, FORMAT_VERSION):
        config = MIGRATIONS[step](config)
    return config


def migrate_checkpoint(arrays: dict[str, np.ndarray], progress: Json, names: Iterable[str]) -> tuple[Json, Json]:
    """Formats 1 and 2 stored the arrays by position, in the order of `names`."""
    if "arr_0" not in arrays:
        return arrays, progress
    renamed = {"recent_top1": "recent_figures", "top1_since_row": "figure_since_row"}
    return (
        dict(zip(names, (arrays[f"arr_{number}"] for number in range(len(arrays))), strict=False)),
        {renamed.get(key, key): value for key, value in progress.items()},
    )
