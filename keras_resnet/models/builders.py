"""The public builders."""

import dataclasses
from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any

import keras

from keras_resnet.architecture import PLUS, SHALLOW, Architecture, Shortcut, cifar_family, imagenet_family, named_family
from keras_resnet.errors import InputError, require_choice, require_count
from keras_resnet.framing import Framing
from keras_resnet.models.heads import Classifier
from keras_resnet.models.layers import ImageNormalization, RootPooling, require_channels_last
from keras_resnet.models.model import ResNetModel, copy_weights
from keras_resnet.models.network import LAYOUT, Network
from keras_resnet.weights.finding import find_weights
from keras_resnet.weights.weights import HEAD, NORMALIZATION, Weights

POOLINGS = {"avg": keras.layers.GlobalAveragePooling2D, "max": keras.layers.GlobalMaxPooling2D, "root": RootPooling}
SMALL_FRAMING = Framing(32, crop_fraction=1.0)

WeightsArgument = str | PathLike[str] | Weights | None


class _UnlessWeightsDiffer(int):
    """A default number of classes, which yields to the head that the weights bring."""


class _UnlessTaskDiffers(str):
    """A default activation, which yields to the task of the head that the weights bring."""


SOFTMAX = _UnlessTaskDiffers("softmax")
IMAGENET_CLASSES = _UnlessWeightsDiffer(1000)
CIFAR_CLASSES = _UnlessWeightsDiffer(10)


def ResNet(
    stages: Sequence[int] | None = None,
    block: str | None = None,
    widths: Sequence[int] | None = None,
    stem: str | None = None,
    *,
    include_top: bool = True,
    weights: WeightsArgument = None,
    input_tensor: Any = None,
    input_shape: Sequence[int | None] | None = None,
    pooling: str | None = None,
    classes: int = IMAGENET_CLASSES,
    classifier_activation: Any = SOFTMAX,
    name: str | None = None,
    shortcut: Shortcut | None = None,
    variant: str | None = None,
    freeze_bn: bool = False,
    zero_init_residual: bool = False,
    preactivation: bool | None = None,
    output_stride: int | None = None,
    groups: int | None = None,
    base_width: int | None = None,
    activation: str | None = None,
) -> ResNetModel:
    """Build a residual network that takes RGB in 0-255.

    An option left at None is what `weights` were trained with or, without weights, the paper's
    choice. An option that contradicts the weights raises `ValueError`.

    Args:
        stages: Blocks in each stage, such as (3, 4, 6, 3).
        block: "basic" or "bottleneck".
        widths: Channels in each stage. A bottleneck puts out four times as many.
        stem: "imagenet" (a 7x7 convolution and pooling), "deep" (three 3x3 and pooling), "cifar" (one 3x3) or
            "patches" (one 2x2).
        include_top: Whether to end in pooling and a dense head.
        weights: None, "imagenet", "hf://OWNER/NAME", a weights file or a run's folder.
        input_tensor: A Keras tensor to build on.
        input_shape: (height, width, channels). Height and width may be None.
        pooling: None, "avg" or "max", for `include_top=False`.
        classes: The head's size. A number other than the weights' gives a new head.
        classifier_activation: The head's activation; None gives logits. A trained head brings its own.
        name: The model's name.
        shortcut: "A", "B", "C", "highway", "none", or a function `(x, filters, stride, name)`.
        variant: "v1" strides in a bottleneck's first 1x1, as the paper does; "v1.5" in its 3x3.
            "d" is ResNet-D, "clip" is CLIP's, and "pooled" is that of `ShallowResNet`.
        freeze_bn: Fix batch normalisation for good, through `trainable = True` and saving.
        zero_init_residual: Start each block as the identity.
        preactivation: Normalise and activate before each convolution (He et al. 2016).
        output_stride: Dilate instead of striding once the map is this many times smaller.
        groups, base_width: A bottleneck's 3x3 has `groups` groups, each of `base_width` channels for every 64 of
            the stage's. ResNeXt has 32 and 4, and a wide ResNet 1 and 128.
        activation: "relu" or "gelu".
    """
    options: dict[str, Any] = {"stages": stages, "block": block, "widths": widths, "stem": stem}
    options |= {"shortcut": shortcut, "variant": variant, "preactivation": preactivation}
    options |= {"groups": groups, "base_width": base_width, "activation": activation}
    require_count("classes", classes)
    require_choice("pooling", pooling, [None, *POOLINGS])
    if weights is not None and not isinstance(weights, Weights):
        Architecture.of(**options)  # Refuse a mistyped option before a long download.
        weights = find_weights(weights, **options)
    architecture = resolve_architecture(weights, **options)
    networks = [
        Network(body, shortcut or body.shortcut, freeze_bn, zero_init_residual, output_stride, prefix)
        for prefix, body in architecture.bodies.items()
    ]
    if weights and include_top and isinstance(classes, _UnlessWeightsDiffer):
        if weights.classes is None:
            raise InputError(f"{weights.source} has no head. Pass include_top=False, or classes= for a new one.")
        classes = weights.classes
    if isinstance(classifier_activation, _UnlessTaskDiffers):
        classifier_activation = (weights and classes == weights.classes and weights.activation) or "softmax"

    framing = weights.framing if weights else SMALL_FRAMING if architecture.is_for_small_pictures else Framing()
    sides = framing.shape if include_top else (None, None)
    images = _images(input_tensor, input_shape, (*sides, weights.channels if weights else 3))
    channels = images.shape[-1]
    if weights and channels not in (1, weights.channels):
        if weights.channels != 3:
            raise InputError(f"{weights.source} takes {weights.channels} channels; got {channels}. Pass weights=None.")
        weights = weights.for_channels(channels)
    normalize = ImageNormalization(
        weights.channels if weights else channels,
        dataclasses.asdict(architecture),
        dataclasses.asdict(framing),
        name=NORMALIZATION,
    )
    normalized = normalize(images)
    pooling, dtype = (architecture.pooling, "float32") if include_top else (pooling, None)
    parts = [network(normalized) for network in networks]
    if pooling:
        pools = (POOLINGS[pooling](LAYOUT, dtype=dtype, name=f"{each.prefix}{pooling}_pool") for each in networks)
        parts = [pool(part) for pool, part in zip(pools, parts, strict=True)]
    x = keras.layers.Concatenate(dtype=dtype, name="features")(parts) if architecture.partner else parts[0]
    if include_top:
        x = Classifier(int(classes), activation=classifier_activation, dtype="float32", name=HEAD)(x)

    sources = keras.utils.get_source_inputs(images)
    inputs = sources[0] if isinstance(sources, list) and len(sources) == 1 else sources
    model = ResNetModel(inputs, x, name=name or architecture.name.replace(PLUS, "_and_"))
    if weights:
        body = ResNetModel(images, x) if input_tensor is not None else model
        copy_weights(weights, body, head=classes == weights.classes)
    return model


def resolve_architecture(weights: Weights | None, **options: Any) -> Architecture:
    if weights is None:
        return Architecture.of(**options)
    if wrong := weights.architecture.contradictions(**options):
        raise InputError(
            f"The weights in {weights.source} do not go with {'; '.join(wrong)}. "
            "Drop the option, choose the matching depth, or pass weights=None."
        )
    return weights.architecture


def _images(tensor: Any, shape: Sequence[int | None] | None, default: tuple[Any, ...]) -> keras.KerasTensor:
    if tensor is not None:
        shape = tensor.shape[1:]
    shape = default if shape is None else tuple(shape)
    if len(shape) != 3:
        raise InputError(f"input_shape must be (height, width, channels); got {shape}.")
    require_channels_last(shape, keras.config.image_data_format())
    if tensor is None:
        return keras.Input(shape)
    return tensor if keras.backend.is_keras_tensor(tensor) else keras.Input(tensor=tensor, shape=shape)


def CifarResNet(depth: int = 20, *, classes: int = CIFAR_CLASSES, **options: Any) -> ResNetModel:
    """The paper's CIFAR-10 network of depth 6n+2, with option A. `options` are those of `ResNet`."""
    return ResNet(**cifar_family(depth), classes=classes, **options)


def ShallowResNet(*, classes: int = CIFAR_CLASSES, **options: Any) -> ResNetModel:
    """Eleven wide layers, which learn small pictures with little arithmetic. `options` are those of `ResNet`."""
    return ResNet(**named_family(SHALLOW) | options, classes=classes)


def _numbered_builder(depth: int) -> Callable[..., ResNetModel]:
    def build(
        include_top: bool = True,
        weights: WeightsArgument = "imagenet",
        input_tensor: Any = None,
        input_shape: Sequence[int | None] | None = None,
        pooling: str | None = None,
        classes: int = IMAGENET_CLASSES,
        classifier_activation: Any = SOFTMAX,
        name: str = f"resnet{depth}",
        *,
        shortcut: Shortcut | None = None,
        block: str | None = None,
        variant: str | None = None,
        freeze_bn: bool = False,
        zero_init_residual: bool = False,
        preactivation: bool | None = None,
        output_stride: int | None = None,
        groups: int | None = None,
        base_width: int | None = None,
        activation: str | None = None,
    ) -> ResNetModel:
        family = imagenet_family(depth)
        return ResNet(
            family["stages"],
            block or family["block"],
            include_top=include_top,
            weights=weights,
            input_tensor=input_tensor,
            input_shape=input_shape,
            pooling=pooling,
            classes=classes,
            classifier_activation=classifier_activation,
            name=name,
            shortcut=shortcut,
            variant=variant,
            freeze_bn=freeze_bn,
            zero_init_residual=zero_init_residual,
            preactivation=preactivation,
            output_stride=output_stride,
            groups=groups,
            base_width=base_width,
            activation=activation,
        )

    build.__name__ = build.__qualname__ = f"ResNet{depth}"
    build.__doc__ = f"ResNet-{depth}, with the arguments of `keras.applications.ResNet50`. `ResNet` describes them."
    return build


ResNet18, ResNet34, ResNet50, ResNet101, ResNet152 = map(_numbered_builder, (18, 34, 50, 101, 152))
