"""Everything between the user's request and the first step that needs no model."""

import dataclasses
import json
from typing import Any

import numpy as np

from keras_resnet import __version__
from keras_resnet.console import log
from keras_resnet.data.holdout import choose_held_out
from keras_resnet.data.images import Data
from keras_resnet.data.inventory import Checked, Inventory, check
from keras_resnet.data.pipeline import copy_side
from keras_resnet.data.reading import report_broken
from keras_resnet.data.sources import open_data
from keras_resnet.errors import InputError, some
from keras_resnet.files import write_json
from keras_resnet.runs import FORMAT_VERSION, RunFolder
from keras_resnet.training.execution import Execution
from keras_resnet.training.planning import Plan, Request, describe_layer, fit_batch, make_plan
from keras_resnet.training.recipes import Recipe

# Settings that a resume may change: they say where things are, or how the same result is computed.
FREE_SETTINGS = ("release", "execution", "data.location", "model.weights")


@dataclasses.dataclass(frozen=True)
class Prepared:
    plan: Plan
    class_names: list[str]
    train: Checked
    held_out: Checked | None
    config: dict[str, Any]


def prepare(request: Request, run: RunFolder, execution: Execution) -> Prepared:
    """Check the request and the data. For a new run, record them; for an old one, require the same."""
    earlier = run.read_config() if run.config.exists() else None
    cache = None if run.result.exists() else run.cache
    data = open_data(request.data, cache=cache)
    plan = make_plan(request, data)
    format_version = earlier["format_version"] if earlier else FORMAT_VERSION
    if earlier and format_version == 1:
        plan = dataclasses.replace(plan, recipe=_as_in_format_1(plan.recipe, earlier["recipe"]["name"]))
    config = {
        "format_version": format_version,
        "release": __version__,
        "model": plan.subject.describe(),
        "framing": dataclasses.asdict(plan.framing),
        "seed": request.seed,
        "augment_layer": describe_layer(request.augment_layer),
        "execution": execution.settings(),
    }
    if earlier:  # What is already known is compared before the slow check of the files.
        _require_same(run, earlier, config)
    if "batch_size" in request.recipe_options:
        execution.require_divisible(fit_batch(request, plan.recipe, len(data.train)).batch_size)

    known = Inventory.load(run.inventory)
    parts = [check(images, known, cache, copy_side(plan.framing)) for images in (data.train, data.held_out) if images]
    inventory = sum((part.inventory for part in parts[1:]), parts[0].inventory)
    if not earlier and execution.is_chief:
        inventory.save(run.inventory)  # After a repair of broken files, the rest need no second check.
    report_broken([file for part in parts for file in part.broken], request.skip_broken)
    train, held_out, split = _split(data, parts, request.seed)

    plan = dataclasses.replace(plan, recipe=fit_batch(request, plan.recipe, len(train.images)))
    plan.recipe.total_steps(len(train.images))
    config["recipe"] = dataclasses.asdict(plan.recipe)
    config["data"] = {
        "location": data.location,
        "fingerprint": inventory.fingerprint(),
        "class_names": data.class_names,
        "train_examples": len(train.images),
        "split": split,
        "held_out_examples": len(held_out.images) if held_out else 0,
    }
    if earlier and earlier["data"]["fingerprint"] != inventory.fingerprint():
        moved = earlier["data"]["location"] != data.location
        change = f"it used {earlier['data']['location']}" if moved else inventory.changes_since(known)
        raise _refusal(run, f"other data: {change}")
    if earlier:
        _require_same(run, earlier, config)
    if run.result.exists():
        return Prepared(plan, data.class_names, train, held_out, config)
    execution.require_divisible(plan.recipe.batch_size)
    if execution.is_chief:
        if earlier and not np.array_equal(known.entries, inventory.entries):
            inventory.save(run.inventory)
        if held_out and not data.held_out:
            write_json(run.held_out, held_out.inventory.names)
        write_json(run.config, config)
    return Prepared(plan, data.class_names, train, held_out, config)


def _as_in_format_1(recipe: Recipe, stored_name: str) -> Recipe:
    """Such runs know no Muon, and their "cifar-fast" is "cifar-sgd". They end as they began."""
    if recipe.optimizer == "muon":
        recipe = dataclasses.replace(recipe, optimizer="sgd")
    if (stored_name, recipe.name) == ("cifar-fast", "cifar-sgd"):
        recipe = dataclasses.replace(recipe, name=stored_name)
    return recipe


def _split(data: Data, parts: list[Checked], seed: int) -> tuple[Checked, Checked | None, str]:
    train, *given = parts
    if lost := np.setdiff1d(data.train.labels, train.images.labels).tolist():
        names = some([data.class_names[label] for label in lost])
        raise InputError(f"No readable training image is left in {names}. Repair or remove these classes.")
    digests = train.inventory.entries["digest"]
    if given:
        if not len(given[0].images):
            raise InputError(f"No readable image is left in the {data.split} split. Repair or remove it.")
        if shared := int(np.isin(given[0].inventory.entries["digest"], digests).sum()):
            log.warning("%d images of the %s split are also training images, which flatters it.", shared, data.split)
        return train, given[0], data.split
    held = choose_held_out(train.images.labels, digests, seed)
    if not held.any():
        log.warning("No class has an image to spare, so accuracy is measured on the training images.")
        return train, None, "train"
    return train.take(~held), train.take(held), "val"


def _require_same(run: RunFolder, earlier: dict[str, Any], config: dict[str, Any]) -> None:
    if differences := _differences(earlier, json.loads(json.dumps(config)), ""):
        raise _refusal(run, f"other settings: {'; '.join(differences)}")


def _differences(earlier: dict[str, Any], now: dict[str, Any], prefix: str) -> list[str]:
    found = []
    for key, value in now.items():
        name, before = prefix + key, earlier.get(key)
        if name in FREE_SETTINGS or before == value:
            continue
        if isinstance(value, dict) and isinstance(before, dict):
            found += _differences(before, value, f"{name}.")
        elif name == "data.class_names":
            found.append(f"the classes differ in {some(sorted(set(before or ()) ^ set(value)))}")
        else:
            found.append(f"{name} was {before!r} and is now {value!r}")
    return found


def _refusal(run: RunFolder, difference: str) -> InputError:
    return InputError(f"{run.path} holds a run with {difference}. Restore that to resume it, or choose another --out.")
