"""The `train` function: a run, from top to bottom."""

import contextlib
import ctypes
import dataclasses
import functools
import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
from tensorflow.python.framework.ops import gradient_registry

from keras_resnet.console import log
from keras_resnet.data.sources.opening import names_of, split_names
from keras_resnet.errors import InputError, Location, local_path, require_count
from keras_resnet.framing import ImageSize, stated_mode, stated_shape
from keras_resnet.inference.predictor import require_tensorflow_backend
from keras_resnet.runs.claiming import claim
from keras_resnet.runs.config import RunConfig
from keras_resnet.runs.folder import RunFolder
from keras_resnet.runs.recipes import Recipe
from keras_resnet.tasks import task_named
from keras_resnet.training.callbacks import UsersCallbacks, require_workable
from keras_resnet.training.failures import Failures
from keras_resnet.training.objective import Objective
from keras_resnet.training.request import Request
from keras_resnet.training.results import announce, write_results
from keras_resnet.training.setup import set_up_again, set_up_new
from keras_resnet.training.start import OwnModel
from keras_resnet.training.strategies import Execution, resolve_execution
from keras_resnet.training.trainer import Trainer


def train(
    data: Any = None,
    model: Any = None,
    *,
    weights: Location | None = None,
    recipe: str | Recipe | None = None,
    out: Location | None = None,
    config: Location | None = None,
    task: str = "auto",
    label: str | Sequence[str] | None = None,
    group: str | None = None,
    splits: str | Sequence[str] | None = None,
    pretrained: bool | None = None,
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
    loss: Any = None,
    class_weight: Mapping[Any, float] | None = None,
    shortcut: str | Callable[..., Any] | None = None,
    block: str | None = None,
    stages: Sequence[int] | None = None,
    variant: str | None = None,
    preactivation: bool | None = None,
    augment: str | Callable[..., Any] | None = None,
    mirror: bool | None = None,
    epochs: float | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    freeze_bn: bool | None = None,
    image_size: ImageSize | None = None,
    framing: str = "auto",
    seed: int | None = None,
    skip_broken: bool = False,
    strategy: str = "auto",
    replicas: int | None = None,
    precision: str = "auto",
    xla: str = "auto",
    accumulate: int | None = None,
    sync_bn: bool | None = None,
    checkpoint_every: int | None = None,
    eval_every: int | None = None,
    data_service: str | None = None,
) -> dict[str, Any]:
    """Train, evaluate and export a model. Returns the run's `result.json`, and its folder as "out".

    Args:
        data: A folder, a .zip, a CSV or Parquet file, TFRecords or "tfds:NAME". Or `(images, labels)`,
            `(paths, labels)` or a tf.data.Dataset, or two of those for training and validation. None
            is a small sample of Fashion-MNIST.
        model: A name such as "resnet50", a Keras model, or a function that builds one. A Keras
            model is trained in place; if the run fails, it is left as it was.
        weights: Where to start from, as for the builders. Or "pretrained", which chooses for the data, and is
            the default for pictures over 64 px if no model or recipe is named. Or "none".
        recipe: A name in `RECIPES`, or a `Recipe`. By default it follows from the data and weights.
        out: The run's folder. The same folder again resumes. By default, a new one under runs/.
        config: Another run's config.json, to repeat that run. Other arguments override it.
        task: "single_label", "multi_label" or "regression". By default the model or the targets settle it.
        label: The table's target column or columns, or "folder" to take the classes from the folders.
        group: A column, or "folder", whose images stay on one side of the split. By default a
            column such as patient_id, unless this is "none".
        splits: The names of the training and the held-out split, or "none" to pool the data's own.
        pretrained: Whether your own model has trained weights. By default, whether that is on record.
        callbacks: Keras callbacks, such as EarlyStopping, ModelCheckpoint and CSVLogger.
        loss: A Keras loss. By default the one that the model was compiled with, or else the task's.
        class_weight: Loss weights for classes or tags, by name or number.
        shortcut, block, stages, variant, preactivation: As for `ResNet`.
        augment: The name of an augmentation, or a Keras layer to apply after the recipe's own.
        mirror: Whether the augmentation flips pictures. By default the training images decide.
        epochs, steps, batch_size, learning_rate, freeze_bn: Override the recipe's. The batch is global.
        image_size: What the model sees, such as 224 or "192x256". By default a shape that suits the data.
        framing: "crop", "fit" (pad) or "stretch". By default a new head sees the whole picture.
        seed: Decides the first weights, the split, the order and the augmentation. By default 0.
        skip_broken: Name unreadable files and leave them out, instead of stopping.
        strategy: "auto", "single", "mirrored" or "multi_worker".
        replicas: Logical CPU devices, to try a strategy without GPUs.
        precision: "auto", "float32", "bfloat16" or "float16".
        xla: "auto", "on" or "off".
        accumulate: Compute each batch in this many parts, to save memory.
        sync_bn: Take batch normalisation's statistics over all replicas.
        checkpoint_every: In steps. By default, every two minutes.
        eval_every: In steps. By default, every epoch, or every few if evaluating would take much of the time.
        data_service: A tf.data dispatcher, as "grpc://HOST:PORT". Its workers then make the training batches.
    """
    require_tensorflow_backend()
    for name, interval in _stated(checkpoint_every=checkpoint_every, eval_every=eval_every).items():
        require_count(name, interval)
    if out is not None:
        local_path("out", out)
    request = Request(
        data=data,
        model=model,
        weights=weights,
        pretrained=pretrained,
        model_options=_stated(
            shortcut=shortcut, block=block, stages=stages, variant=variant, preactivation=preactivation
        ),
        task=task_named(task),
        label=names_of(label) or None,
        group=group,
        splits=split_names(splits) or None,
        recipe=recipe,
        recipe_options=_stated(
            augment=None if callable(augment) else augment,
            mirror=mirror,
            epochs=epochs,
            steps=steps,
            batch_size=batch_size,
            learning_rate=learning_rate,
            freeze_bn=freeze_bn,
        ),
        augment_layer=augment if callable(augment) else None,
        callbacks=require_workable(callbacks),
        loss=loss,
        class_weight=class_weight,
        shape=stated_shape(image_size),
        framing=stated_mode(framing),
        seed=seed,
        skip_broken=skip_broken,
    )
    repeated: dict[str, Any] = {}
    if config is not None:
        path = local_path("config", config)
        earlier = RunConfig.read(RunFolder(path).config if path.is_dir() else path)
        request, repeated = request.completed_by(earlier), earlier.execution
    execution = resolve_execution(strategy, replicas, precision, xla, accumulate, sync_bn, repeated)
    if out is None and execution.workers > 1:
        raise InputError("Workers need the same --out, a folder on storage that they share.")

    failures = Failures(execution)
    pace = {"checkpoint_every": checkpoint_every, "eval_every": eval_every, "data_service": data_service}
    with _releasing_memory(), failures.explained(), contextlib.ExitStack() as held:
        run = execution.on_chief(lambda: held.enter_context(claim(out))) or RunFolder(local_path("out", out or ""))
        failures.run = run
        if trainer := execution.chief_first(functools.partial(_make_trainer, request, run, execution, pace)):
            failures.trainer = trainer
            announce(trainer)
            with trainer.anatomy.restored_on_failure():
                trainer.fit()
                execution.on_chief(functools.partial(write_results, trainer))
        del trainer
    return {**run.read_result(), "out": str(run.path)}


def _make_trainer(request: Request, run: RunFolder, execution: Execution, pace: dict[str, Any]) -> Trainer | None:
    """Config and data, then the model and its loss. None if the run has finished."""
    is_new = not run.config.exists()
    if is_new and not execution.is_chief:
        raise InputError(f"This worker does not see the chief's {run.config}. Put --out on shared storage.")
    config, data, start = (set_up_new if is_new else set_up_again)(request, run, execution)
    seen = start.seen.including(data.train)
    if run.result.exists():
        log.info("The run in %s has already finished.", run.path)
        if isinstance(start, OwnModel):
            start.take_result(run, config, seen)
        return None

    execution.require_divisible(config.recipe.batch_size)
    anatomy = start.build(config, start.channels(data.channels))
    execution = execution.suited_to(anatomy.model)
    config = dataclasses.replace(config, execution=execution.settings())
    objective = Objective(config, anatomy, data.train.targets, request.loss or (config.loss or {}).get("text"))
    callbacks = UsersCallbacks(request.callbacks, config.task, execution.is_chief)
    trainer = Trainer(config, data, seen, anatomy, objective, run, execution, callbacks, request.augment_layer, **pace)
    if is_new:  # Only now that nothing is left to refuse.
        config.write(run.config)
    return trainer


def _stated(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


@contextlib.contextmanager
def _releasing_memory() -> Iterator[None]:
    """Graphs are freed only by the cycle collector, and glibc then keeps their pages unless it is asked for them."""
    before = set(gradient_registry.list())
    try:
        yield
    finally:
        # TensorFlow registers each traced custom gradient for good, and with it the graph and its weights.
        for name in set(gradient_registry.list()) - before:
            if name.startswith("CustomGradient-"):
                del gradient_registry._registry[name]
        gc.collect()
        with contextlib.suppress(OSError, AttributeError):
            ctypes.CDLL("libc.so.6").malloc_trim(0)
