"""The network's graph: stem, stages, blocks and shortcuts, under `keras.applications`' layer names."""

import dataclasses
from typing import Any

import keras
from keras import KerasTensor, layers

from keras_resnet.architecture import (
    BLOCKS,
    BN_EPSILON,
    CUSTOM_SHORTCUT,
    SHORTCUTS,
    STEM_STRIDES,
    Architecture,
    Shortcut,
    stem_names,
)
from keras_resnet.errors import InputError, require_choice
from keras_resnet.models.batch_norm import FusedBatchNormalization
from keras_resnet.models.convolution import Conv2D
from keras_resnet.models.layers import PaddedIdentity

# Keras's defaults (0.99, and an epsilon of 1e-3) leave a short run with statistics that fail in inference mode.
BN_MOMENTUM = 0.9
HIGHWAY_GATE_BIAS = -2.0  # A block starts by carrying most of its input through.
PATCH_SIDE, PATCH_FILTERS = 2, 24  # Two filters, of opposite signs, for each direction that an RGB patch has.
LAYOUT = "channels_last"


@dataclasses.dataclass(frozen=True)
class Network:
    """Called on normalised images, gives the last stage's feature map."""

    architecture: Architecture
    shortcut: Shortcut
    freeze_bn: bool = False
    zero_init_residual: bool = False
    output_stride: int | None = None
    prefix: str = ""  # Of the layers' names.

    def __post_init__(self) -> None:
        if self.shortcut == CUSTOM_SHORTCUT:
            raise InputError(
                f"shortcut must be one of {', '.join(SHORTCUTS)} or a function. For weights that "
                "were trained with a function, pass it again, or use keras.saving.load_model."
            )
        if self.zero_init_residual and self.shortcut == "none":
            raise InputError(
                "zero_init_residual=True would make a plain net (shortcut='none') put out zeros "
                "and never learn. Drop one of the two."
            )
        if self.output_stride is not None:
            if self.architecture.variant == "pooled":
                raise InputError("output_stride dilates strided convolutions, and variant='pooled' has none. Drop it.")
            first = STEM_STRIDES[self.architecture.stem]
            strides = [first << i for i in range(len(self.architecture.stages))]
            require_choice("output_stride", self.output_stride, strides)

    def __call__(self, x: KerasTensor) -> KerasTensor:
        spec = self.architecture
        x = self._stem(x)
        total_stride, dilation = STEM_STRIDES[spec.stem], 1
        for stage, (count, width) in enumerate(zip(spec.stages, spec.widths, strict=True), start=2):
            if spec.variant == "pooled":
                x = self._pooled_entry(x, width, f"{self.prefix}conv{stage}_entry")
            for block in range(1, count + 1):
                resizes = block == 1 and stage > 2 and spec.variant != "pooled"
                stride, earlier_dilation = 2 if resizes else 1, dilation
                if total_stride == self.output_stride:
                    stride, dilation = 1, dilation * stride
                total_stride *= stride
                name = f"{self.prefix}conv{stage}_block{block}"
                x = self._block(x, width, stride, (earlier_dilation, dilation), resizes, name)
        return self._activate(x, f"{self.prefix}post") if spec.preactivation else x

    def _stem(self, x: KerasTensor) -> KerasTensor:
        spec, width = self.architecture, self.architecture.widths[0]
        first, *others = (self.prefix + name for name in stem_names(spec.stem))
        if spec.stem == "patches":
            return self._nonlinear(self._conv(x, PATCH_FILTERS, PATCH_SIDE, first), f"{first}_relu")
        if spec.stem == "cifar":
            x = self._conv(x, width, 3, first)
            return x if spec.preactivation else self._activate(x, first)
        filters, size = (-(-width // 2), 3) if others else (width, 7)
        x = self._activate(self._conv(x, filters, size, first, stride=2), first)
        for name in others:
            x = self._activate(self._conv(x, width if name == others[-1] else filters, 3, name), name)
        if spec.variant == "clip":
            return layers.AveragePooling2D(2, data_format=LAYOUT, name=f"{self.prefix}pool1_pool")(x)
        # After a ReLU, padding with zeros cannot change a maximum.
        x = layers.ZeroPadding2D(1, data_format=LAYOUT, name=f"{self.prefix}pool1_pad")(x)
        return layers.MaxPooling2D(3, strides=2, data_format=LAYOUT, name=f"{self.prefix}pool1_pool")(x)

    def _pooled_entry(self, x: KerasTensor, width: int, name: str) -> KerasTensor:
        if any(side is not None and side < 2 for side in x.shape[1:3]):
            least = self.architecture.stride + 1
            raise InputError(f"This network needs pictures of at least {least}x{least}. Raise image_size.")
        x = layers.MaxPooling2D(2, data_format=LAYOUT, name=f"{name}_pool")(self._conv(x, width, 3, name))
        return self._activate(x, name)

    def _block(
        self, x: KerasTensor, width: int, stride: int, dilations: tuple[int, int], resizes: bool, name: str
    ) -> KerasTensor:
        spec = self.architecture
        convolutions = BLOCKS[spec.block]
        strided = 2 if spec.block == "bottleneck" and spec.variant != "v1" else 1
        averages = resizes and spec.variant == "clip"
        y = entry = self._activate(x, f"{name}_preact") if spec.preactivation else x
        for number, (size, multiple) in enumerate(convolutions, start=1):
            last = number == len(convolutions)
            zeroed = last and self.zero_init_residual
            y = self._conv(
                y,
                width * multiple if last else spec.inner_width(width),
                size,
                f"{name}_{number}",
                stride=stride if number == strided and not averages else 1,
                groups=spec.groups if size > 1 else 1,
                dilation=dilations[number > strided] if size > 1 else 1,
                zeroed=zeroed and spec.preactivation,
            )
            if not last:
                y = self._activate(y, f"{name}_{number}")
            elif not spec.preactivation:
                y = self._norm(y, f"{name}_{number}", zeroed)
            if averages and number == strided:
                y = self._average(y, stride, f"{name}_{number}")
        y = self._join(x, entry, y, stride, resizes, name)
        return layers.Identity(name=f"{name}_out")(y) if spec.preactivation else self._nonlinear(y, f"{name}_out")

    def _join(
        self, x: KerasTensor, entry: KerasTensor, residual: KerasTensor, stride: int, resizes: bool, name: str
    ) -> KerasTensor:
        """Combine a block's input with its residual branch. `entry` is what that branch read."""
        filters = residual.shape[-1]
        changes_shape = resizes or filters != x.shape[-1]
        if self.shortcut == "none":
            return residual
        if callable(self.shortcut):
            x = self.shortcut(x, filters, stride, f"{name}_0")
            if tuple(x.shape) != tuple(residual.shape):
                raise InputError(
                    f"The shortcut function gave shape {x.shape} in {name}, which needs "
                    f"{residual.shape}. It must apply the stride and put out `filters` channels."
                )
        elif self.shortcut == "C" or (self.shortcut == "B" and changes_shape):
            if resizes and self.architecture.variant in ("d", "clip"):
                x = self._conv(self._average(entry, stride, f"{name}_0"), filters, 1, f"{name}_0")
            else:
                x = self._conv(entry, filters, 1, f"{name}_0", stride=stride)
            x = x if self.architecture.preactivation else self._norm(x, f"{name}_0")
        elif changes_shape:
            if filters < x.shape[-1]:
                raise InputError(
                    f"shortcut={self.shortcut!r} cannot narrow {x.shape[-1]} channels to {filters} "
                    f"in {name}. Use shortcut='B', or widths that do not shrink."
                )
            x = PaddedIdentity(filters, stride, name=f"{name}_0_pad")(x)
        if self.shortcut == "highway":
            gate = layers.Conv2D(
                filters,
                1,
                strides=stride,
                activation="sigmoid",
                bias_initializer=keras.initializers.Constant(HIGHWAY_GATE_BIAS),
                data_format=LAYOUT,
                name=f"{name}_gate",
            )(entry)
            # H·T + x·(1 - T) = x + (H - x)·T
            change = layers.Subtract(name=f"{name}_change")([residual, x])
            residual = layers.Multiply(name=f"{name}_gated")([change, gate])
        return layers.Add(name=f"{name}_add")([x, residual])

    @staticmethod
    def _conv(
        x: KerasTensor,
        filters: int,
        size: int,
        name: str,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
        zeroed: bool = False,
    ) -> KerasTensor:
        # At stride 2, "same" pads unevenly, and differently for odd and even sizes.
        if stride > 1 and size > 1:
            x = layers.ZeroPadding2D(size // 2, data_format=LAYOUT, name=f"{name}_pad")(x)
        he: Any = keras.initializers.VarianceScaling(2.0, "fan_in", "untruncated_normal")
        return Conv2D(
            filters,
            size,
            strides=stride,
            padding="same" if stride == 1 and size % 2 else "valid",
            groups=groups,
            dilation_rate=dilation,
            use_bias=False,
            kernel_initializer="zeros" if zeroed else he,
            data_format=LAYOUT,
            name=f"{name}_conv",
        )(x)

    def _norm(self, x: KerasTensor, name: str, zeroed: bool = False) -> KerasTensor:
        return FusedBatchNormalization(
            momentum=BN_MOMENTUM,
            epsilon=BN_EPSILON,
            gamma_initializer="zeros" if zeroed else "ones",
            frozen=self.freeze_bn,
            name=f"{name}_bn",
        )(x)

    def _activate(self, x: KerasTensor, name: str) -> KerasTensor:
        return self._nonlinear(self._norm(x, name), f"{name}_relu")

    def _nonlinear(self, x: KerasTensor, name: str) -> KerasTensor:
        activation = self.architecture.activation
        return (layers.ReLU(name=name) if activation == "relu" else layers.Activation(activation, name=name))(x)

    @staticmethod
    def _average(x: KerasTensor, stride: int, name: str) -> KerasTensor:
        return layers.AveragePooling2D(2, stride, "same", data_format=LAYOUT, name=f"{name}_pool")(x)
