"""Filling in what the user left open, from the data and the weights. A run does this once."""

import dataclasses
import math

import numpy as np

from keras_resnet.architecture import SHALLOW
from keras_resnet.console import log
from keras_resnet.data.augmentation import PADDINGS, WINDOWS
from keras_resnet.data.examples import DataSet
from keras_resnet.data.reading import typical_side
from keras_resnet.data.sources.arrays import SAMPLE
from keras_resnet.errors import InputError
from keras_resnet.framing import STRIDE, Framing, Shape, suitable_shape, whole_mode
from keras_resnet.runs.recipes import RECIPES, Recipe
from keras_resnet.training import search
from keras_resnet.training.request import Request
from keras_resnet.training.start import NamedModel, OwnModel, Start
from keras_resnet.weights.catalogue import CAPTIONED, GENERAL, IMAGENET, NO_WEIGHTS, PRETRAINED

SMALL_SIDE = 64  # Up to here, pictures suit the CIFAR family.
NATIVE_SIDE = 128  # Up to here, they are trained on at their own size.
CIFAR_SIDE = 32
LEAST_BATCH = 32
SPRINT, LEAST_SPRINT_SIDE = "cifar-sprint", 24


def choose_start(request: Request, data: DataSet, sizes: np.ndarray) -> Start:
    """`sizes` are those of some of the pictures."""
    model, weights = request.model, request.weights
    if model is not None and not isinstance(model, str):
        shape = request.shape or _shape_from_scratch(sizes, _mode(request, request.named_recipe), False)
        return OwnModel.of(request, classes=len(data.task.names), input_shape=(*shape, data.channels))
    if request.pretrained is not None:
        raise InputError("pretrained describes your own Keras model. With a model's name, pass weights.")
    options, recipe = request.model_options, request.named_recipe
    if weights is None and model is None and recipe is None and not options and typical_side(sizes) > SMALL_SIDE:
        weights = PRETRAINED
        log.info("No model, recipe or weights are named, so this is --weights=pretrained. For none, --weights=none.")
    weights = None if weights == NO_WEIGHTS else weights
    if weights in (IMAGENET, PRETRAINED) and model is None and not options:
        if recipe is None and not request.wants_steps:
            return dataclasses.replace(NamedModel.of(None, search.CANDIDATES[weights], search.FROZEN), is_open=True)
        if weights == PRETRAINED:
            has_steps = request.wants_steps or (recipe and recipe.steps != 0)
            frozen = search.CANDIDATES[weights], search.FROZEN
            return NamedModel.of(None, *((GENERAL, {}) if has_steps else frozen))
    if weights == PRETRAINED:
        weights = CAPTIONED if model == "resnet50_clip" else IMAGENET
    if model is None and weights in (None, IMAGENET) and "stem" not in options:
        if weights is None and str(request.recipe).startswith("imagenet"):
            model = "resnet50"
        elif weights is None and (request.recipe == SPRINT or _suits_a_sprint(request, data, sizes)):
            model = SHALLOW
        elif weights is None and (typical_side(sizes) <= SMALL_SIDE or str(request.recipe).startswith("cifar")):
            model = "resnet20"
        else:
            model = "resnet18"
    return NamedModel.of(model, weights, options)


def _suits_a_sprint(request: Request, data: DataSet, sizes: np.ndarray) -> bool:
    """The sample keeps its one-minute demo."""
    is_open = request.recipe is None and not request.model_options and data.location != SAMPLE
    side = min(request.shape) if request.shape else typical_side(sizes)
    return is_open and data.task.survives_shifts and LEAST_SPRINT_SIDE <= side <= SMALL_SIDE


def choose_recipe(request: Request, data: DataSet, start: Start, sizes: np.ndarray) -> Recipe:
    return suited(request, request.named_recipe or RECIPES[_recipe_name(request, data, start, sizes)], data, start)


def suited(request: Request, recipe: Recipe, data: DataSet, start: Start) -> Recipe:
    """To the task, and to the flags."""
    if not isinstance(request.recipe, Recipe) and recipe.framing is None and recipe.augment != "none":
        if not data.task.survives_zooming:
            recipe = dataclasses.replace(recipe, augment="flip")
        elif recipe.augment in PADDINGS and not data.task.survives_shifts:
            recipe = dataclasses.replace(recipe, augment="shrink")
    recipe = request.adjust(recipe)
    if recipe.head_start and not _has_patch_stem(start):
        raise InputError(f"The recipe {recipe.name} is made for --model={SHALLOW}. Name that, or another recipe.")
    if recipe.probe and not start.pretrained:
        raise InputError(f"The recipe {recipe.name} starts from trained weights. Pass weights, such as 'imagenet'.")
    return recipe


def _recipe_name(request: Request, data: DataSet, start: Start, sizes: np.ndarray) -> str:
    if start.pretrained:
        few, many = data.task.fine_tuning
        name = many if len(data.train) >= data.task.few_images else few
        if start.architecture and start.architecture.pooling == search.FROZEN["pooling"]:
            name = "probe"
        return "finetune-few" if name == "probe" and (isinstance(start, OwnModel) or request.wants_steps) else name
    if data.location == SAMPLE:
        return "demo"
    if _has_patch_stem(start) and isinstance(start, NamedModel) and data.task.survives_shifts:
        return SPRINT
    if _has_cifar_stem(start):
        return "cifar-fast"
    # Muon's cost grows with the cube of a network's width, so it is chosen only for the narrow family.
    return "cifar-sgd" if typical_side(sizes) <= SMALL_SIDE else "scratch"


def choose_framing(request: Request, data: DataSet, start: Start, recipe: Recipe, sizes: np.ndarray) -> Framing:
    """A head that is kept keeps its framing, and a published recipe its crop. A new head sees the whole picture."""
    if start.fixed_shape and request.shape not in (None, start.fixed_shape):
        raise InputError(
            f"image_size is {request.shape}, and the model takes {start.fixed_shape}. "
            "Build it for that size, or with (None, None, channels)."
        )
    shape, mode, known = request.shape or start.fixed_shape, _mode(request, recipe), start.framing
    if known and start.knows(data.task):
        return known.at(shape).by(mode)
    if known is None:  # Test views should be as tight as the training views.
        known = Framing(crop_fraction=Framing.crop_fraction if recipe.augment in WINDOWS else 1.0)
    if shape is None and start.pretrained:
        side = round(math.sqrt(math.prod(known.shape)))
        side = round(side * data.task.detail) if side == Framing.size else side
        if isinstance(start, NamedModel) and start.is_open:
            side = NATIVE_SIDE if typical_side(sizes) <= SMALL_SIDE else data.task.frozen_side
        shape = (side, side) if mode == "crop" else suitable_shape(sizes, side)
        if isinstance(start, NamedModel) and start.is_open and shape == (side, side):
            shape = (side - side % STRIDE,) * 2
    shape = shape or _shape_from_scratch(sizes, mode, _has_cifar_stem(start))
    return known.at(shape).by(mode or whole_mode(sizes, shape))


def _mode(request: Request, recipe: Recipe | None) -> str | None:
    return request.framing or (recipe.framing if recipe else None)


def _shape_from_scratch(sizes: np.ndarray, mode: str | None, has_cifar_stem: bool) -> Shape:
    short = typical_side(sizes)
    if mode == "crop":
        side = small_stem_side(short) if has_cifar_stem else short if short <= NATIVE_SIDE else Framing.size
        return side, side
    if has_cifar_stem and short > SMALL_SIDE:
        return suitable_shape(sizes, CIFAR_SIDE)
    height, width = np.median(sizes, axis=0).astype(int).tolist()
    if height * width <= NATIVE_SIDE**2:
        return height, width
    return suitable_shape(sizes, NATIVE_SIDE if short <= NATIVE_SIDE else Framing.size)


def small_stem_side(typical: int) -> int:
    return typical if typical <= SMALL_SIDE else CIFAR_SIDE


def _has_cifar_stem(start: Start) -> bool:
    return start.architecture is not None and start.architecture.is_for_small_pictures


def _has_patch_stem(start: Start) -> bool:
    return start.architecture is not None and start.architecture.stem == "patches"


def fit_batch(request: Request, recipe: Recipe, examples: int) -> Recipe:
    """Shrink a recipe's own batch for a data set that is smaller than it, or that would give it too few steps."""
    if "batch_size" in request.recipe_options:
        if recipe.batch_size > examples:
            raise InputError(
                f"batch_size={recipe.batch_size} is more than the {examples:,} training images. "
                "Lower it, or leave it out."
            )
        return recipe
    most = examples
    if recipe.epochs and recipe.least_steps:
        most = min(most, max(LEAST_BATCH, int(recipe.epochs * examples / recipe.least_steps)))
    if recipe.batch_size <= most:
        return recipe
    batch_size = 1 << (most.bit_length() - 1)
    rate = recipe.learning_rate * (batch_size / recipe.batch_size) ** 0.5
    return dataclasses.replace(
        recipe, batch_size=batch_size, learning_rate=request.recipe_options.get("learning_rate", rate)
    )
