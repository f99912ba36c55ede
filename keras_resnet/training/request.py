"""What the user stated. Anything left open is absent or None, and comes from a stored config or from the data."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from keras_resnet.architecture import ARCHITECTURE_FIELDS, PLUS
from keras_resnet.data.sources.arrays import ARRAYS
from keras_resnet.data.sources.opening import location_of
from keras_resnet.data.sources.tables import is_table
from keras_resnet.errors import InputError, require_choice, require_count
from keras_resnet.framing import Shape
from keras_resnet.models.losses import as_loss
from keras_resnet.runs.config import RunConfig
from keras_resnet.runs.recipes import RECIPES, Recipe
from keras_resnet.tasks import Task
from keras_resnet.training.digests import describe
from keras_resnet.weights.catalogue import CAPTIONED, HUB_PREFIX, IMAGENET, NO_WEIGHTS, PRETRAINED

MAX_SEED = 2**32 - 1
OWN_MODEL = "own model"


@dataclasses.dataclass(frozen=True)
class Request:
    data: Any = None
    model: Any = None
    weights: Any = None
    pretrained: bool | None = None
    model_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    task: type[Task] | None = None
    label: Sequence[str] | None = None
    group: str | None = None
    splits: Sequence[str] | None = None
    recipe: str | Recipe | None = None
    recipe_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    augment_layer: Callable[..., Any] | None = None
    callbacks: Sequence[Any] = ()
    loss: Any = None
    class_weight: Mapping[Any, float] | None = None
    shape: Shape | None = None
    framing: str | None = None
    seed: int | None = None
    skip_broken: bool = False

    def __post_init__(self) -> None:
        """Refuse a bad value before the data is listed."""
        if self.seed is not None:
            require_count("seed", self.seed, least=0)
            if self.seed > MAX_SEED:
                raise InputError(f"seed must be at most {MAX_SEED}; got {self.seed}.")
        if not isinstance(self.recipe, Recipe | None):
            require_choice("recipe", self.recipe, RECIPES)
        if not isinstance(self.class_weight, Mapping | None):
            raise InputError(f"class_weight must be like {{'cat': 2.0}}; got {self.class_weight!r}.")
        self.adjust(RECIPES["finetune"])
        as_loss(self.loss)

    @property
    def named_recipe(self) -> Recipe | None:
        return RECIPES[self.recipe] if isinstance(self.recipe, str) else self.recipe

    @property
    def wants_steps(self) -> bool:
        """A probe has no steps to count, no loss of the user's, and nothing for callbacks to watch."""
        settings = self.recipe_options.keys() - {"mirror"}
        return bool(settings or self.loss or self.callbacks or self.augment_layer)

    def adjust(self, recipe: Recipe) -> Recipe:
        options = self.recipe_options
        if options.keys() & {"epochs", "steps"}:
            options = {"epochs": None, "steps": None, **options}
        if options.get("augment", "shrink") != "shrink":  # A named augmentation is carried out whole.
            options = {"mirror": True, **options}
        return dataclasses.replace(recipe, **options)

    def completed_by(self, config: RunConfig, is_resume: bool = False) -> "Request":
        """With what was left open taken from another run, as if it had been stated."""
        stored = config.model
        fill: dict[str, Any] = {}
        loss_name = (config.loss or {}).get("text")
        for name, is_lost in {
            "data": self.data is None and config.data.location == ARRAYS,
            "model": self.model is None and stored["name"] == OWN_MODEL,
            "augment": self.augment_layer is None and config.augment_layer and "augment" not in self.recipe_options,
            "loss": self.loss is None and config.loss and not loss_name,
        }.items():
            if is_lost:
                raise InputError(
                    f"That run was given its {name} as a Python object, which it could not store. Pass {name}= again."
                )
        is_named = stored["name"] != OWN_MODEL
        # What a search chose is on record. A resume that names the same kind of weights does not search again.
        source = str(stored.get("weights"))
        is_among = self.weights == PRETRAINED and source.startswith(HUB_PREFIX)
        is_among |= self.weights == IMAGENET and bool(config.reasons) and CAPTIONED not in source
        if is_resume and is_among:
            self = dataclasses.replace(self, weights=None)
        if is_named and self.model is None and self.weights in (None, NO_WEIGHTS):
            fill["model_options"] = {name: stored.get(name) for name in ARCHITECTURE_FIELDS} | self.model_options
        elif is_named and self.model is None and self.weights == IMAGENET:
            fill["model"] = stored["name"].partition(PLUS)[0]
        # A resume finds the data again wherever it has moved; a repeat may be given other data.
        is_same_data = is_resume or self.data is None or location_of(self.data) == config.data.location
        stored_values = {
            "data": config.data.location,
            "weights": stored.get("weights") if is_named and isinstance(self.model, str | None) else None,
            "pretrained": None if is_named or self.model is None else stored.get("pretrained"),
            "task": type(config.task),
            "label": config.data.label if is_same_data or is_table(self.data) else None,
            "group": config.data.group if is_same_data or is_table(self.data) else None,
            "splits": config.data.splits if is_same_data else None,
            "recipe": config.recipe,
            "loss": loss_name,
            "class_weight": config.class_weight,
            "shape": config.framing.shape,
            "framing": config.framing.mode,
            "seed": config.seed,
        }
        if (
            isinstance(self.model, str)
            and str(stored_values["weights"]).startswith("hf://timm/resnet")
            and self.model != stored["name"]
        ):
            stored_values["weights"] = IMAGENET
        fill |= {name: value for name, value in stored_values.items() if getattr(self, name) is None}
        return dataclasses.replace(self, **fill, skip_broken=self.skip_broken or config.data.skip_broken)

    def reading(self) -> dict[str, Any]:
        """How the data is to be read."""
        stated = {"label": tuple(self.label or ()), "group": self.group, "splits": tuple(self.splits or ())}
        return {**stated, "skip_broken": self.skip_broken}

    def records(self) -> dict[str, Any]:
        """Of the arguments that config.json cannot hold as they are."""
        loss = describe(self.loss)
        if loss and isinstance(self.loss, str):
            loss["text"] = self.loss
        weights = {str(key): float(value) for key, value in (self.class_weight or {}).items()}
        return {"augment_layer": describe(self.augment_layer), "loss": loss, "class_weight": weights or None}
