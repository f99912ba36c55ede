"""Write docs/reference.md from the code's signatures, docstrings and flags."""

import dataclasses
import inspect
from pathlib import Path

import keras_resnet
from keras_resnet.cli.flags import define_flags
from keras_resnet.cli.main import COMMANDS

PAGE = Path(__file__).parents[1] / "docs/reference.md"
INTRODUCTION = "# Reference\n\n`python scripts/write_reference.py` writes this page from the code."


def entry(name, thing, level="###"):
    text = inspect.getdoc(thing) or ""
    if dataclasses.is_dataclass(thing):
        return [f"{level} {name}", f"```text\n{inspect.getsource(thing).split(chr(10) + '    def ')[0].strip()}\n```"]
    if inspect.isclass(thing):
        return [f"{level} {name}", text]
    signature = inspect.signature(thing)
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    call = f"`{name}{signature.replace(parameters=parameters, return_annotation=signature.empty)}`"
    return [f"{level} {name}", call, f"```text\n{text}\n```" if "Args:" in text else text]


def page():
    parts = [INTRODUCTION, "## Commands"]
    for name, command in COMMANDS.items():
        flags = define_flags(getattr(keras_resnet, name), command.formats)
        defaults = {flag: "" if flags[flag].default is None else f"`{flags[flag].default}`" for flag in flags}
        if command.formats:
            flags["format"].help = f"How to print the result: {', '.join(command.formats)}."
        rows = [f"| `--{flag}` | {defaults[flag]} | {flags[flag].help} |" for flag in flags]
        table = "\n".join(["| Flag | Default | Meaning |", "| --- | --- | --- |", *rows])
        parts += [f"### keras-resnet {name}", command.summary, table]
    parts += ["## Python", "All of these are in `keras_resnet`."]
    for name in keras_resnet.__all__:
        if callable(thing := getattr(keras_resnet, name)):
            parts += entry(name, thing)
        if thing is keras_resnet.Predictor:
            for method in ("predict", "embed", "explain"):
                parts += entry(f"Predictor.{method}", getattr(thing, method), "####")
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
