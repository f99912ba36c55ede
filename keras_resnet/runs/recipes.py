"""Recipes: everything about how a model is trained that changes the result."""

import dataclasses
import math

from keras_resnet.data.augmentation import AUGMENTATIONS
from keras_resnet.errors import InputError, require_choice, require_count
from keras_resnet.framing import MODES

SCHEDULES = ("drops", "linear", "cosine")
DEEP = 110  # From this many layers, the paper starts at a tenth of the rate.
OVERRIDABLE = ("augment", "mirror", "epochs", "steps", "batch_size", "learning_rate", "freeze_bn")  # By flags.
MAX_STEPS = 50_000_000
GROWTH, JUMPS = (0.5, 0.8), 3  # Between these shares of the run, images grow to their full size.


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Positions in the schedule are fractions of the run, so any length works."""

    name: str
    batch_size: int
    learning_rate: float
    epochs: float | None = None
    steps: int | None = None
    schedule: str = "drops"
    drops: tuple[float, ...] = ()  # Where the "drops" schedule divides the rate by 10.
    warmup: float = 0.0  # A linear rise from zero.
    deep_warmup: float = 0.0  # A stretch at a tenth of the rate, for networks of DEEP layers or more.
    optimizer: str = "sgd"  # Or "muon", "unit-muon", or "adam", whose rate is relative to each kernel's size.
    momentum: float = 0.9
    nesterov: bool = False
    weight_decay: float = 1e-4  # Added to the gradient; "muon" shrinks kernels by as much, directly.
    decay_all: bool = True  # Whether biases and batch normalisation are decayed too.
    label_smoothing: float = 0.0
    augment: str = "none"
    mirror: bool | None = None  # Whether the augmentation flips. None leaves that to the training images.
    framing: str | None = None  # "crop" for a published recipe. None shows the model the whole picture.
    train_scale: float = 1.0  # Train on smaller images than the model is tested and served at.
    first_scale: float = 1.0  # Start on images this much smaller again, and let them grow.
    zero_init_residual: bool = False
    head_start: bool = False  # Begin from a stem that whitens the data, and kernels that pass their input on.
    least_steps: int = 0  # On a small set, the batch shrinks until the run has this many.
    balance_classes: bool = False  # Weight the loss so that each class counts the same.
    probe: bool = False  # First fit the head to the frozen network's features.
    freeze_bn: bool = False
    frozen_stages: int = 0  # The stem counts as the first.
    keep_start: float = 0.0  # At the end, move the body this far back towards its starting weights.

    def __post_init__(self) -> None:
        require_count("batch_size", self.batch_size)
        require_choice("schedule", self.schedule, SCHEDULES)
        require_choice("optimizer", self.optimizer, ("sgd", "adam", "muon", "unit-muon"))
        require_choice("framing", self.framing, (None, *MODES))
        require_choice("augment", self.augment, AUGMENTATIONS)
        if (self.epochs is None) == (self.steps is None):
            raise InputError(f"Give either epochs or steps; got epochs={self.epochs}, steps={self.steps}.")
        if self.steps is not None:
            require_count("steps", self.steps, least=0 if self.probe else 1)
        if not 0 < self.first_scale <= 1:
            raise InputError(f"first_scale must be above 0 and at most 1; got {self.first_scale}.")
        for name in ("learning_rate", "epochs"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"{name} must be a positive number; got {value}.")

    def total_steps(self, examples: int) -> int:
        steps = self.steps if self.epochs is None else max(1, round(self.epochs * (examples // self.batch_size)))
        if steps is None or steps > MAX_STEPS:
            raise InputError(f"A run has at most {MAX_STEPS:,} steps; got {steps:,}. Shorten it.")
        return steps

    def scale(self, step: int, total_steps: int) -> float:
        """Of a step's images, against the last step's. They grow in a few jumps, since each size is compiled anew."""
        jumps = min(max(math.ceil((step / total_steps - GROWTH[0]) / (GROWTH[1] - GROWTH[0]) * JUMPS), 0), JUMPS)
        return self.first_scale + (1 - self.first_scale) * jumps / JUMPS

    def rate(self, step: int, total_steps: int, depth: int = 0) -> float:
        """The learning rate of a step, counted from zero."""
        done = step / total_steps
        if done < self.warmup:
            return self.learning_rate * min(1, (step + 1) / (self.warmup * total_steps))
        if done < self.deep_warmup and depth >= DEEP:
            return self.learning_rate / 10
        if self.schedule == "drops":
            return self.learning_rate / 10 ** sum(done >= drop for drop in self.drops)
        left = (1 - done) / (1 - self.warmup)
        return self.learning_rate * (left if self.schedule == "linear" else math.sin(left * math.pi / 2) ** 2)


_CIFAR_SGD = Recipe(
    "cifar-sgd",
    batch_size=128,
    learning_rate=0.2,
    epochs=40,
    schedule="linear",
    warmup=0.15,
    nesterov=True,
    weight_decay=5e-4,
    decay_all=False,
    label_smoothing=0.1,
    augment="pad-crop",
)
_SCRATCH = Recipe(
    "scratch",
    batch_size=256,
    learning_rate=0.1,
    epochs=200,
    schedule="cosine",
    warmup=0.025,
    nesterov=True,
    weight_decay=5e-5,
    decay_all=False,
    label_smoothing=0.1,
    augment="shrink",
    zero_init_residual=True,
)
_FINETUNE = Recipe(
    "finetune",
    batch_size=32,
    learning_rate=0.03,
    epochs=14,
    schedule="cosine",
    warmup=0.1,
    optimizer="adam",
    weight_decay=0.0,
    label_smoothing=0.1,
    augment="flip",
    train_scale=176 / 224,
    balance_classes=True,
    probe=True,
    frozen_stages=3,
    keep_start=0.3,
)
RECIPES = {
    recipe.name: recipe
    for recipe in (
        Recipe(
            "cifar-paper",
            batch_size=128,
            learning_rate=0.1,
            steps=64_000,
            drops=(0.5, 0.75),
            deep_warmup=400 / 64_000,
            augment="pad-crop",
            mirror=True,
            framing="crop",
        ),
        Recipe(
            "imagenet-paper",
            batch_size=256,
            learning_rate=0.1,
            steps=600_000,
            drops=(0.25, 0.5, 0.75),
            augment="scale-jitter",
            mirror=True,
            framing="crop",
        ),
        _CIFAR_SGD,
        dataclasses.replace(_CIFAR_SGD, name="cifar-fast", optimizer="muon"),
        Recipe(
            "cifar-sprint",
            batch_size=500,
            learning_rate=0.12,
            epochs=10,
            schedule="linear",
            optimizer="unit-muon",
            momentum=0.75,
            nesterov=True,
            weight_decay=0.0,
            label_smoothing=0.2,
            augment="shift",
            head_start=True,
            least_steps=400,
            frozen_stages=1,
        ),
        dataclasses.replace(
            _SCRATCH, name="imagenet-modern", augment="modern", mirror=True, framing="crop", first_scale=128 / 224
        ),
        _SCRATCH,
        _FINETUNE,
        dataclasses.replace(
            _FINETUNE,
            name="finetune-few",
            batch_size=16,
            learning_rate=0.005,
            epochs=5,
            label_smoothing=0.0,
            train_scale=1.0,
            freeze_bn=True,
        ),
        dataclasses.replace(
            _FINETUNE, name="finetune-all", batch_size=16, epochs=12, train_scale=1.0, frozen_stages=0, keep_start=0.0
        ),
        dataclasses.replace(_FINETUNE, name="finetune-many", learning_rate=0.015, epochs=4, train_scale=1.0),
        dataclasses.replace(_FINETUNE, name="probe", epochs=None, steps=0, augment="none"),
        dataclasses.replace(_CIFAR_SGD, name="demo", batch_size=64, learning_rate=0.1, epochs=10, augment="flip"),
    )
}
