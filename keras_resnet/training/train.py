"""The `train` function."""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from keras_resnet.console import log
from keras_resnet.data.arrays import SAMPLE
from keras_resnet.errors import InputError, RunStopped, local_path, require_count
from keras_resnet.runs import Location, RunFolder, obtain_model
from keras_resnet.serving.classifier import require_tensorflow_backend
from keras_resnet.training.claiming import claim
from keras_resnet.training.execution import Execution, resolve_execution
from keras_resnet.training.job import Job
from keras_resnet.training.planning import Request
from keras_resnet.training.preparation import Prepared, prepare
from keras_resnet.training.recipes import Recipe
from keras_resnet.training.subject import OwnModel


def train(
    data: Any = None,
    model: Any = None,
    *,
    weights: Location | None = None,
    recipe: str | Recipe | None = None,
    out: Location | None = None,
    shortcut: str | Callable[..., Any] | None = None,
    block: str | None = None,
    stages: Sequence[int] | None = None,
    variant: str | None = None,
    preactivation: bool | None = None,
    augment: str | Callable[..., Any] | None = None,
    epochs: float | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    freeze_bn: bool | None = None,
    image_size: int | None = None,
    seed: int = 0,
    skip_broken: bool = False,
    strategy: str = "auto",
    replicas: int | None = None,
    precision: str = "auto",
    xla: str = "auto",
    accumulate: int = 1,
    sync_bn: bool = False,
    checkpoint_every: int | None = None,
    eval_every: int | None = None,
) -> dict[str, Any]:
    """Train, evaluate and export a classifier. Returns the run's `result.json`, and its folder as "out".

    Args:
        data: A folder, a CSV file, "tfds:NAME", `(images, labels)` or two such pairs. None is a
            small sample of Fashion-MNIST.
        model: A name such as "resnet50", a Keras model, or a function that builds one. A Keras
            model has the trained weights afterwards.
        weights: Where to start from, as for the builders.
        recipe: A name in `RECIPES`, or a `Recipe`. By default it follows from the data and weights.
        out: The run's folder. The same folder again resumes. By default, a new one under runs/.
        shortcut, block, stages, variant, preactivation: As for `ResNet`.
        augment: The name of an augmentation, or a Keras layer to apply after the recipe's own.
        epochs, steps, batch_size, learning_rate, freeze_bn: Override the recipe's. The batch is global.
        image_size: The side of the square that the model sees.
        seed: Decides the first weights, the split, the order and the augmentation.
        skip_broken: Name unreadable files and leave them out, instead of stopping.
        strategy: "auto", "single", "mirrored" or "multi_worker".
        replicas: Logical CPU devices, to try a strategy without GPUs.
        precision: "auto", "float32", "bfloat16" or "float16".
        xla: "auto", "on" or "off".
        accumulate: Compute each batch in this many parts, to save memory.
        sync_bn: Take batch normalisation's statistics over all replicas.
        checkpoint_every: In steps. By default, every two minutes.
        eval_every: In steps. By default, every epoch, or every few if evaluating would take much of the time.
    """
    require_tensorflow_backend()
    for name, interval in _stated(checkpoint_every=checkpoint_every, eval_every=eval_every).items():
        require_count(name, interval)
    if out is not None:
        local_path("out", out)
    request = Request(
        data,
        model,
        weights,
        _stated(shortcut=shortcut, block=block, stages=stages, variant=variant, preactivation=preactivation),
        recipe,
        _stated(
            augment=None if callable(augment) else augment,
            epochs=epochs,
            steps=steps,
            batch_size=batch_size,
            learning_rate=learning_rate,
            freeze_bn=freeze_bn,
        ),
        augment if callable(augment) else None,
        image_size,
        seed,
        skip_broken,
    )
    execution = resolve_execution(strategy, replicas, precision, xla, accumulate, sync_bn)
    if out is None and execution.workers > 1:
        raise InputError("Workers need the same --out, a folder on storage that they share.")

    with _explaining_failures(execution), contextlib.ExitStack() as held:
        run = execution.on_chief(lambda: held.enter_context(claim(out))) or RunFolder(local_path("out", out or ""))
        prepared = execution.on_chief(lambda: prepare(request, run, execution))
        if prepared is None:
            if not run.config.exists():
                raise InputError(f"This worker does not see the chief's {run.config}. Put --out on shared storage.")
            prepared = prepare(request, run, execution)
        subject = prepared.plan.subject
        if run.result.exists():
            log.info("The run in %s has already finished.", run.path)
            trained = obtain_model(run.path, None, None) if isinstance(subject, OwnModel) else None
        else:
            _announce(prepared, run, execution)
            trained = Job(request, prepared, run, execution, checkpoint_every, eval_every).complete()
        if isinstance(subject, OwnModel):
            subject.take_result(trained)
    return {**json.loads(run.result.read_bytes()), "out": str(run.path)}


def _stated(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _announce(prepared: Prepared, run: RunFolder, execution: Execution) -> None:
    config, recipe = prepared.config, prepared.plan.recipe
    data, model = config["data"], config["model"]
    if data["location"] == SAMPLE:
        log.info("No --data given: this is the bundled Fashion-MNIST sample. Use --data=FOLDER or --data=tfds:NAME.")
    steps = recipe.total_steps(data["train_examples"])
    schedule = f"{steps:,} steps of {recipe.batch_size} at rate {recipe.learning_rate:.3g}" if steps else "head only"
    start = model.get("weights") or "its first weights"
    lines = [
        f"Data:    {data['train_examples']:,} training and {data['held_out_examples']:,} {data['split']} images "
        f"in {len(data['class_names']):,} classes",
        f"Model:   {model['name']} at {prepared.plan.framing.size} px, from {start}",
        f"Recipe:  {recipe.name}: {schedule}, augment {recipe.augment}",
        "Compute: " + ", ".join(f"{name} {value}" for name, value in execution.settings().items()),
        *(f"         {reason}" for reason in execution.reasons),
        f"Folder:  {run.path}",
    ]
    log.info("\n".join(lines))


@contextlib.contextmanager
def _explaining_failures(execution: Execution) -> Iterator[None]:
    resume = "The last checkpoint is intact, and the same command resumes from it."
    try:
        yield
    except OSError as error:
        raise RunStopped(f"A file could not be read or written: {error}. Free space or fix access. {resume}") from error
    except tf.errors.ResourceExhaustedError as error:
        raise RunStopped(f"The device ran out of memory. Raise --accumulate. {resume}") from error
    except tf.errors.OpError as error:
        if execution.workers == 1:
            raise
        raise RunStopped(
            f"Lost contact with another worker ({type(error).__name__}). Start all workers again. {resume}"
        ) from error
