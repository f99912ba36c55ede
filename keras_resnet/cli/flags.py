"""Flags. A command has one for each argument of its Python function, with that argument's default."""

import inspect
from collections.abc import Callable
from typing import Any

from absl import flags

from keras_resnet.data.augmentation import AUGMENTATIONS
from keras_resnet.errors import InputError
from keras_resnet.training.recipes import RECIPES

TEXT, WHOLE, NUMBER, SWITCH, LIST = (
    flags.DEFINE_string,
    flags.DEFINE_integer,
    flags.DEFINE_float,
    flags.DEFINE_bool,
    flags.DEFINE_list,
)
FLAGS: dict[str, tuple[Callable[..., Any], str]] = {
    "data": (TEXT, "A folder with a sub-folder per class, a CSV file of path,label, or tfds:NAME."),
    "model": (TEXT, "resnet18, 34, 50, 101 or 152; resnetN or cifar_resnetN for N = 6n+2."),
    "weights": (TEXT, "imagenet, hf://timm/NAME, a weights file, or a finished run's folder."),
    "run": (TEXT, "A finished run's folder."),
    "out": (TEXT, "The folder to write to."),
    "recipe": (TEXT, f"One of {', '.join(RECIPES)}."),
    "shortcut": (TEXT, "A, B, C, highway or none."),
    "block": (TEXT, "basic or bottleneck."),
    "stages": (LIST, "Blocks in each stage, such as 3,4,6,3."),
    "variant": (TEXT, "v1 or v1.5."),
    "preactivation": (SWITCH, "Normalise and activate before each convolution."),
    "augment": (TEXT, f"One of {', '.join(AUGMENTATIONS)}."),
    "epochs": (NUMBER, "The run's length in epochs."),
    "steps": (WHOLE, "The run's length in steps."),
    "batch_size": (WHOLE, "Images in a step, over all replicas."),
    "learning_rate": (NUMBER, "The schedule's highest rate."),
    "freeze_bn": (SWITCH, "Keep batch normalisation fixed."),
    "image_size": (WHOLE, "The side of the square that the model sees."),
    "seed": (WHOLE, "Decides the first weights, the split, the order and the augmentation."),
    "skip_broken": (SWITCH, "Name unreadable files and leave them out, instead of failing."),
    "strategy": (TEXT, "auto, single, mirrored or multi_worker."),
    "replicas": (WHOLE, "Logical CPU devices, to try a strategy without GPUs."),
    "precision": (TEXT, "float32 or bfloat16; train and reproduce also take float16 and auto."),
    "xla": (TEXT, "auto, on or off."),
    "accumulate": (WHOLE, "Compute each batch in this many parts, to save memory."),
    "sync_bn": (SWITCH, "Take batch normalisation's statistics over all replicas."),
    "checkpoint_every": (WHOLE, "Steps between checkpoints. Without it, every two minutes."),
    "eval_every": (WHOLE, "Steps between evaluations. Without it, every epoch or every few."),
    "views": (TEXT, "center, 10crop or multiscale."),
    "top": (WHOLE, "How many classes to show for each image."),
    "class_names": (LIST, "The classes' names, in label order."),
    "examples": (WHOLE, "How many images to analyse."),
    "seeds": (WHOLE, "Runs of each network. Without it, three for shortcuts and otherwise one."),
    "networks": (LIST, "Some of the study's networks, such as A,B,preactivation or ResNet-20,ResNet-110."),
}


def define_flags(function: Callable[..., Any], formats: tuple[str, ...]) -> flags.FlagValues:
    """In a registry of their own, so that importing this package takes no flag from a user's program."""
    values = flags.FlagValues()
    values.set_gnu_getopt()
    for name, parameter in inspect.signature(function).parameters.items():
        if name not in ("files", "study"):  # These are plain words on the command line.
            define, text = FLAGS[name]
            define(name, parameter.default, text, flag_values=values)
    if formats:
        flags.DEFINE_enum("format", formats[0], formats, "How to print the result.", flag_values=values)
    return values


def parse_flags(values: flags.FlagValues, words: list[str]) -> tuple[dict[str, Any], list[str]]:
    """The flags' values by name, and the other words."""
    try:
        rest = values(["", *words])[1:]
    except flags.Error as error:
        raise InputError(f"{str(error).rstrip('.?')}. --help lists the flags.") from error
    arguments = values.flag_values_dict()
    if stages := arguments.get("stages"):
        arguments["stages"] = [int(count) if count.isdecimal() else count for count in stages]
    return arguments, rest


def describe_flags(values: flags.FlagValues) -> str:
    lines = []
    for name in values:
        flag = values[name]
        default = "" if flag.default is None or flag.boolean else f" Default: {flag.default}."
        lines.append(f"  --{name:<17} {flag.help}{default}")
    return "\n".join(lines)
