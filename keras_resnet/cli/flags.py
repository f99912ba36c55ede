"""Flags. A command has one for each argument of its Python function, with that argument's default."""

import inspect
from collections.abc import Callable
from typing import Any

from absl import flags

from keras_resnet.data.augmentation import AUGMENTATIONS
from keras_resnet.errors import InputError
from keras_resnet.runs.recipes import RECIPES
from keras_resnet.tasks import TASKS

TEXT, WHOLE, NUMBER, SWITCH, LIST = (
    flags.DEFINE_string,
    flags.DEFINE_integer,
    flags.DEFINE_float,
    flags.DEFINE_bool,
    flags.DEFINE_list,
)
PLAIN_WORDS, PYTHON_ONLY = ("files", "study"), ("callbacks", "pretrained")
FLAGS: dict[str, tuple[Callable[..., Any], str]] = {
    "data": (TEXT, "A folder of images, a .zip, a CSV or Parquet file, TFRecords, or tfds:NAME."),
    "model": (
        TEXT,
        "resnet18, 34, 50, 101 or 152; resnet50d, wide_resnet50_2, resnext50_32x4d and their like; resnetN or "
        "cifar_resnetN for N = 6n+2; shallow_resnet. For a trained one, a .keras file too.",
    ),
    "weights": (
        TEXT,
        "imagenet, hf://OWNER/NAME, a weights file, or a run's folder. train also takes pretrained and none.",
    ),
    "run": (TEXT, "A finished run's folder."),
    "out": (TEXT, "The folder to write to, or the file for an ONNX or LiteRT export."),
    "format": (TEXT, "saved_model, onnx or litert."),
    "config": (TEXT, "Another run's config.json, to repeat that run. Other flags override it."),
    "task": (TEXT, f"auto, {', '.join(TASKS)}."),
    "label": (LIST, "The table's target column or columns, or folder to take the classes from the folders."),
    "group": (TEXT, "A column whose images stay on one side of the split, such as a patient's id; folder; or none."),
    "splits": (LIST, "The names of the training and the held-out split, or none to pool the data's own."),
    "include_trained": (SWITCH, "Count the images that the model was trained on too."),
    "loss": (TEXT, "A Keras loss's name, such as mae. Without it, the task's own."),
    "class_weight": (LIST, "Loss weights for classes or tags, such as cat=2,dog=0.5."),
    "recipe": (TEXT, f"One of {', '.join(RECIPES)}."),
    "shortcut": (TEXT, "A, B, C, highway or none."),
    "block": (TEXT, "basic or bottleneck."),
    "stages": (LIST, "Blocks in each stage, such as 3,4,6,3."),
    "variant": (TEXT, "v1 or v1.5."),
    "preactivation": (SWITCH, "Normalise and activate before each convolution."),
    "augment": (TEXT, f"One of {', '.join(AUGMENTATIONS)}."),
    "mirror": (SWITCH, "Flip pictures in training; --nomirror never does. Without it, the images decide."),
    "epochs": (NUMBER, "The run's length in epochs."),
    "steps": (WHOLE, "The run's length in steps."),
    "batch_size": (WHOLE, "Images in a step, over all replicas."),
    "learning_rate": (NUMBER, "The schedule's highest rate."),
    "freeze_bn": (SWITCH, "Keep batch normalisation fixed."),
    "image_size": (TEXT, "What the model sees: 224, or HEIGHTxWIDTH."),
    "framing": (TEXT, "auto, crop, fit (pad) or stretch."),
    "seed": (WHOLE, "Decides the first weights, the split, the order and the augmentation. Without it, 0."),
    "skip_broken": (SWITCH, "Name unreadable files and leave them out, instead of failing."),
    "strategy": (TEXT, "auto, single, mirrored or multi_worker."),
    "replicas": (WHOLE, "Logical CPU devices, to try a strategy without GPUs."),
    "precision": (TEXT, "float32 or bfloat16; train and reproduce also take float16 and auto, and export int8."),
    "xla": (TEXT, "auto, on or off."),
    "accumulate": (WHOLE, "Compute each batch in this many parts, to save memory."),
    "sync_bn": (SWITCH, "Take batch normalisation's statistics over all replicas."),
    "checkpoint_every": (WHOLE, "Steps between checkpoints. Without it, every two minutes."),
    "eval_every": (WHOLE, "Steps between evaluations. Without it, every epoch or every few."),
    "data_service": (TEXT, "A tf.data dispatcher, as grpc://HOST:PORT, whose workers make the training batches."),
    "views": (TEXT, "center, mirror, 10crop or multiscale."),
    "explain": (TEXT, "A folder that gets each picture with a map of where the evidence lies."),
    "top": (WHOLE, "How many to show for each image. Without it, 5 classes or 20 tags."),
    "class_names": (LIST, "The names of the model's outputs, in order."),
    "examples": (WHOLE, "How many images to analyse."),
    "seeds": (WHOLE, "Runs of each network. Without it, three for shortcuts and otherwise one."),
    "networks": (LIST, "Some of the study's networks, such as A,B,preactivation or ResNet-20,ResNet-110."),
}


def define_flags(function: Callable[..., Any], formats: tuple[str, ...]) -> flags.FlagValues:
    """In a registry of their own, so that importing this package takes no flag from a user's program."""
    values = flags.FlagValues()
    values.set_gnu_getopt()
    for name, parameter in inspect.signature(function).parameters.items():
        if name not in PLAIN_WORDS + PYTHON_ONLY:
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
    if pairs := arguments.get("class_weight"):
        try:
            arguments["class_weight"] = {
                name: float(weight) for name, weight in (pair.rsplit("=", 1) for pair in pairs)
            }
        except ValueError as error:
            raise InputError(f"--class_weight must be like cat=2,dog=0.5; got {','.join(pairs)!r}.") from error
    return arguments, rest


def describe_flags(values: flags.FlagValues) -> str:
    lines = []
    for name in values:
        flag = values[name]
        default = "" if flag.default is None or flag.boolean else f" Default: {flag.default}."
        lines.append(f"  --{name:<17} {flag.help}{default}")
    return "\n".join(lines)
