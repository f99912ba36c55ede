"""From a request to a run's config, data and model: resolved for a new run, and read back for one that resumes."""

import dataclasses
from typing import Any

import keras
import numpy as np

from keras_resnet.console import log
from keras_resnet.data.decoding import depth
from keras_resnet.data.decoding.decoder import Decoder
from keras_resnet.data.examples import DataSet
from keras_resnet.data.inventory import Inventory, check
from keras_resnet.data.pipeline import copy_side
from keras_resnet.data.reading import report_broken, require_channels, sample_sizes
from keras_resnet.data.sources.opening import open_data
from keras_resnet.data.splits import shares_a_group, with_held_out
from keras_resnet.data.symmetry import mirroring_keeps_targets
from keras_resnet.errors import InputError, some
from keras_resnet.framing import Framing
from keras_resnet.models.losses import as_loss, task_of_loss
from keras_resnet.runs.config import DataRecord, RunConfig
from keras_resnet.runs.folder import RunFolder
from keras_resnet.runs.recipes import OVERRIDABLE, RECIPES, Recipe
from keras_resnet.storage import write_json
from keras_resnet.training import defaults
from keras_resnet.training.request import Request
from keras_resnet.training.search import search
from keras_resnet.training.start import NamedModel, OwnModel, Start
from keras_resnet.training.strategies import Execution


def set_up_new(request: Request, run: RunFolder, execution: Execution) -> tuple[RunConfig, DataSet, Start]:
    """Decide everything that the user left open. The config is not written yet."""
    own = OwnModel.of(request) if isinstance(request.model, keras.Layer) else None
    loss = as_loss(request.loss)
    kind = request.task or (own.anatomy.evident_task(loss) if own else task_of_loss(loss, None))
    data = open_data(request.data, kind, cache=run.cache, **request.reading())
    _require_groups_apart(data, request.group)
    data.task.fitted_to(data.train.targets)  # Refuse targets with nothing to learn before any download.
    sizes = sample_sizes(data.train.images)
    start = own or defaults.choose_start(request, data, sizes)
    if isinstance(start, OwnModel) and (evident := request.task or start.anatomy.evident_task(loss)) not in (
        None,
        type(data.task),
    ):
        data = open_data(
            request.data, evident, cache=run.cache, **request.reading()
        )  # A function's model has settled it.
    data = data.as_task(start.task_for(data.task))
    require_channels(data.train.images.channels, start.channels(data.channels))
    recipe = defaults.choose_recipe(request, data, start, sizes)
    framing = defaults.choose_framing(request, data, start, recipe, sizes)
    if "batch_size" in request.recipe_options:
        execution.require_divisible(defaults.fit_batch(request, recipe, len(data.train)).batch_size)

    seed, is_split = request.seed or 0, data.held_out is not None
    data, inventory = _checked(data, run, framing.within(depth.SIXTEEN_BITS), request.skip_broken, keeps_inventory=True)
    pixel_range = data.pixel_range or depth.suitable_range(inventory.entries["extent"][: len(data.train)])
    framing = framing.within(pixel_range or (framing.pixel_range if start.knows(data.task) else None))
    if np.isfinite(inventory.entries["extent"]).any():  # Their sketches and copies need the range.
        data, inventory = _checked(data, run, framing, request.skip_broken, keeps_inventory=True)
    run.held_out.unlink(missing_ok=True)
    data = with_held_out(data, start.seen, seed)
    data = dataclasses.replace(data, task=data.task.fitted_to(data.train.targets))
    if data.held_out and not is_split:
        write_json(run.held_out, data.held_out.images.names.tolist())
    record = DataRecord(
        data.location,
        inventory.fingerprint(),
        len(data.train),
        data.split,
        len(data.held_out or ()),
        list(request.label) if request.label else None,
        request.skip_broken,
        request.group,
        list(request.splits) if request.splits else None,
    )
    config = RunConfig(
        start.describe(), data.task, framing, recipe, record, seed, execution.settings(), **request.records()
    )
    if isinstance(start, NamedModel) and start.is_open:
        start, name, reasons = search(config, data, start, run, execution.inference_precision)
        recipe = defaults.suited(request, RECIPES[name], data, start)
        config = dataclasses.replace(config, model=start.describe(), reasons=reasons)
    recipe = defaults.fit_batch(request, recipe, len(data.train))
    parts = execution.replicas * execution.accumulate  # The sprint's 500 would not divide among eight.
    if request.recipe in (None, recipe.name) and "batch_size" not in request.recipe_options and recipe.head_start:
        recipe = dataclasses.replace(recipe, batch_size=recipe.batch_size // parts * parts or recipe.batch_size)
    recipe.total_steps(len(data.train))
    if recipe.mirror is None:
        mirror = recipe.augment != "none" and mirroring_keeps_targets(data, framing)
        recipe = dataclasses.replace(recipe, mirror=mirror)
    return dataclasses.replace(config, recipe=recipe), data, start


def set_up_again(request: Request, run: RunFolder, execution: Execution) -> tuple[RunConfig, DataSet, Start]:
    """Read the stored config, and require that the request and the data agree with it."""
    config, is_finished = run.read_config(), run.result.exists()
    _require_same(run, config, _stated_settings(request, config))
    request = request.completed_by(config, is_resume=True)
    _require_same(run, config, request.records())
    held_out = run.read_held_out()
    data = run.open_data(request.data, cache=None if is_finished else run.cache, **request.reading())
    start = defaults.choose_start(
        request, dataclasses.replace(data, task=config.task), np.array([config.framing.shape])
    )
    _require_same(run, config, {"model": _model_identity(start, run, config)})
    try:
        data = data.as_task(config.task)
    except InputError as error:
        raise _refusal(run, f"other data: {error}".rstrip(".")) from error

    known = Inventory.load(run.inventory)
    data, inventory = _checked(data, run, config.framing, request.skip_broken, keeps_inventory=False)
    is_moved = config.data.location != data.location
    if config.data.fingerprint != inventory.fingerprint():
        change = f"it used {config.data.location}" if is_moved else inventory.changes_since(known)
        raise _refusal(run, f"other data: {change}")
    is_split = data.held_out is not None
    if is_split or config.data.split != "train":
        data = with_held_out(data, start.seen, config.seed, held_out)
    data = dataclasses.replace(data, split=config.data.split)
    _require_same(run, config, {"data": {"train_examples": len(data.train)}})
    if execution.is_chief and not is_finished:
        if data.held_out and not is_split and (names := data.held_out.images.names.tolist()) != held_out:
            write_json(run.held_out, names)  # Files have been renamed.
        if known.entries.tobytes() != inventory.entries.tobytes():
            inventory.save(run.inventory)
        if is_moved:  # Where the data lies is no setting, but `evaluate` looks for it there.
            config = dataclasses.replace(config, data=dataclasses.replace(config.data, location=data.location))
            config.write(run.config)
    return config, data, start


def _checked(
    data: DataSet, run: RunFolder, framing: Framing, skip_broken: bool, keeps_inventory: bool
) -> tuple[DataSet, Inventory]:
    """Without the images that cannot be read."""
    known, cache = Inventory.load(run.inventory), None if run.result.exists() else run.cache
    parts = [check(examples, known, Decoder(copy_side(framing), framing.pixel_range), cache) for examples in data.parts]
    inventory = sum((part.inventory for part in parts[1:]), parts[0].inventory)
    if keeps_inventory:
        inventory.save(run.inventory)  # After a repair of broken files, the rest need no second check.
    report_broken([file for part in parts for file in part.broken], skip_broken)
    readable = data.with_parts([part.examples for part in parts])
    if (lost := data.task.absent_from(readable.train.targets, data.train.targets)) or not len(readable.train):
        raise InputError(f"No readable training image is left in {some(lost) or data.location}. Repair or remove them.")
    return readable, inventory


def _require_groups_apart(data: DataSet, stated: str | None) -> None:
    if not (shared := np.count_nonzero(shares_a_group(data))):
        return
    problem = f"{shared:,} images of the {data.split} split of {data.location} share their group with training images"
    if stated:
        raise InputError(f"{problem}. Pass --splits=none to split by {stated} instead, or --group=none.")
    log.warning("%s. They count as copies. --splits=none would split by group instead.", problem)


def _stated_settings(request: Request, config: RunConfig) -> dict[str, Any]:
    """Nested as in config.json. What the request leaves open has the config's value, and so cannot differ."""
    recipe = config.recipe
    if isinstance(request.recipe, Recipe):
        recipe = defaults.fit_batch(request, request.adjust(request.recipe), config.data.train_examples)
        recipe = dataclasses.replace(recipe, mirror=config.recipe.mirror if recipe.mirror is None else recipe.mirror)
    elif (named := request.named_recipe) and named.name != recipe.name and not _is_same_method(named, recipe):
        recipe = dataclasses.replace(recipe, name=named.name)
    return {
        "recipe": {name: value for name, value in vars(request.adjust(recipe)).items() if name != "framing"},
        "task": {"kind": (request.task or config.task).kind},
        "framing": dataclasses.asdict(config.framing.at(request.shape).by(request.framing)),
        "data": {name: value for name in ("group", "splits") if (value := getattr(request, name))},
        "seed": config.seed if request.seed is None else request.seed,
    }


def _is_same_method(named: Recipe, stored: Recipe) -> bool:
    """Format 1's cifar-fast is today's cifar-sgd."""
    return all(
        value == getattr(stored, name)
        for name, value in vars(named).items()
        if name not in (*OVERRIDABLE, "name", "framing")
    )


def _model_identity(start: Start, run: RunFolder, config: RunConfig) -> dict[str, Any]:
    identity = {name: value for name, value in start.describe().items() if name != "weights"}  # They may have moved.
    if not isinstance(start, OwnModel):
        return identity
    if run.result.exists():
        if identity["weights_digest"] == run.read_result().get("weights_digest"):
            return {"name": identity["name"]}  # The model that this run trained.
    elif identity.pop("weights_digest") != config.model.get("weights_digest"):
        log.info("The model's random kernels were drawn anew. The checkpoint's take their place.")
    return identity


def _require_same(run: RunFolder, config: RunConfig, stated: dict[str, Any]) -> None:
    if differences := config.differences(stated):
        raise _refusal(run, f"other settings: {'; '.join(differences)}")


def _refusal(run: RunFolder, difference: str) -> InputError:
    return InputError(f"{run.path} holds a run with {difference}. Restore that to resume it, or choose another --out.")
