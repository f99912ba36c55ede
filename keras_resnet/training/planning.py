"""Filling in what the user left open: model, recipe and image size, from the data and the weights."""

import dataclasses
from collections.abc import Callable
from typing import Any

from keras_resnet.analysis.scoring import require_channels
from keras_resnet.data.arrays import SAMPLE
from keras_resnet.data.augmentation import WINDOWS
from keras_resnet.data.images import Data
from keras_resnet.data.sources import typical_side
from keras_resnet.errors import InputError, require_choice, require_count, some
from keras_resnet.framing import Framing
from keras_resnet.serving.classifier import require_image_size
from keras_resnet.training.recipes import RECIPES, Recipe
from keras_resnet.training.subject import NamedModel, OwnModel, Subject, seeded

SMALL_SIDE = 64  # Up to here, pictures suit the CIFAR family.
NATIVE_SIDE = 128  # Up to here, they are trained on at their own size.
CIFAR_SIDE = 32
FEW_IMAGES = 250  # With fewer, batch normalisation has too few steps to settle into new statistics.
MAX_SEED = 2**32 - 1


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `train` that decide the result. What the user left open is absent or None."""

    data: Any
    model: Any
    weights: Any
    model_options: dict[str, Any]
    recipe: str | Recipe | None
    recipe_options: dict[str, Any]
    augment_layer: Callable[..., Any] | None
    image_size: int | None
    seed: int
    skip_broken: bool

    def __post_init__(self) -> None:
        require_count("seed", self.seed, least=0)
        if self.seed > MAX_SEED:
            raise InputError(f"seed must be at most {MAX_SEED}; got {self.seed}.")
        if self.image_size is not None:
            require_image_size(self.image_size)
        if not isinstance(self.recipe, Recipe | None):
            require_choice("recipe", self.recipe, RECIPES)
        self.adjust(RECIPES["finetune"])  # Refuse a bad value before the data is listed.

    def adjust(self, recipe: Recipe) -> Recipe:
        options = self.recipe_options
        if options.keys() & {"epochs", "steps"}:
            options = {"epochs": None, "steps": None, **options}
        return dataclasses.replace(recipe, **options)


@dataclasses.dataclass(frozen=True)
class Plan:
    subject: Subject
    recipe: Recipe
    framing: Framing
    channels: int

    @property
    def training_framing(self) -> Framing:
        """Smaller, if the recipe says so and the model can take that and readjust afterwards."""
        size = self.framing.size
        if isinstance(self.subject, NamedModel) and not self.recipe.freeze_bn and size > NATIVE_SIDE:
            size = round(size * self.recipe.train_scale)
        return dataclasses.replace(self.framing, size=size)


def make_plan(request: Request, data: Data) -> Plan:
    if len(data.class_names) < 2:
        raise InputError(
            f"{data.location} has only the class {some(data.class_names)}. A classifier needs two or more: "
            "name the folder that directly holds the class folders."
        )
    side = typical_side(data.train) or Framing.size
    subject = _subject(request, data, side)
    recipe = request.adjust(_recipe(request, data, subject, side))
    if recipe.probe and not subject.pretrained:
        raise InputError(f"The recipe {recipe.name} starts from trained weights. Pass weights, such as 'imagenet'.")
    channels = subject.channels(data.channels)
    require_channels(data.train, channels)

    framing = subject.framing
    if framing is None:
        if _has_cifar_stem(subject):
            framing = Framing(small_stem_side(side))
        else:
            framing = Framing(side if side <= NATIVE_SIDE else Framing.size)
    if not subject.pretrained:  # Test views should be as tight as the training views.
        framing = dataclasses.replace(
            framing, crop_fraction=Framing.crop_fraction if recipe.augment in WINDOWS else 1.0
        )
    if isinstance(subject, OwnModel):
        fixed = subject.model.inputs[0].shape[1]
        if framing.width or (fixed and request.image_size not in (None, fixed)):
            raise InputError(
                f"Training uses square images, here of {request.image_size or framing.size} pixels, and the "
                f"model takes {framing.shape}. Build it for that size, or with (None, None, channels)."
            )
    return Plan(subject, recipe, dataclasses.replace(framing, size=request.image_size or framing.size), channels)


def small_stem_side(typical: int) -> int:
    return typical if typical <= SMALL_SIDE else CIFAR_SIDE


def _has_cifar_stem(subject: Subject) -> bool:
    return subject.architecture is not None and subject.architecture.stem == "cifar"


def _subject(request: Request, data: Data, side: int) -> Subject:
    model, weights = request.model, request.weights
    if model is not None and not isinstance(model, str):
        size = request.image_size or (side if side <= NATIVE_SIDE else Framing.size)
        offered = {"classes": len(data.class_names), "input_shape": (size, size, data.channels)}
        with seeded(request.seed):
            return OwnModel.of(model, weights, request.model_options, offered)
    if model is None and weights in (None, "imagenet"):
        if weights is None and str(request.recipe).startswith("imagenet"):
            model = "resnet50"
        elif weights is None and (side <= SMALL_SIDE or str(request.recipe).startswith("cifar")):
            model = "resnet20"
        else:
            model = "resnet18"
    return NamedModel.of(model, weights, request.model_options)


def _recipe(request: Request, data: Data, subject: Subject, side: int) -> Recipe:
    if isinstance(request.recipe, Recipe):
        return request.recipe
    if request.recipe:
        return RECIPES[request.recipe]
    if subject.pretrained:
        return RECIPES["finetune" if len(data.train) >= FEW_IMAGES else "finetune-few"]
    if data.location == SAMPLE:
        return RECIPES["demo"]
    if _has_cifar_stem(subject):
        return RECIPES["cifar-fast"]
    # Muon's cost grows with the cube of a network's width, so it is chosen only for the narrow family.
    return RECIPES["cifar-sgd" if side <= SMALL_SIDE else "imagenet-modern"]


def fit_batch(request: Request, recipe: Recipe, examples: int) -> Recipe:
    """Shrink a recipe's own batch for a data set that is smaller than it."""
    if recipe.batch_size <= examples:
        return recipe
    if "batch_size" in request.recipe_options:
        raise InputError(
            f"batch_size={recipe.batch_size} is more than the {examples:,} training images. Lower it, or leave it out."
        )
    batch_size = 1 << (examples.bit_length() - 1)
    rate = recipe.learning_rate * (batch_size / recipe.batch_size) ** 0.5
    return dataclasses.replace(
        recipe, batch_size=batch_size, learning_rate=request.recipe_options.get("learning_rate", rate)
    )


def describe_layer(layer: Callable[..., Any] | None) -> str | None:
    return None if layer is None else getattr(layer, "__qualname__", type(layer).__name__)
