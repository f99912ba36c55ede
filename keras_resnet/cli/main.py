"""The `keras-resnet` command."""

import io
import os
import signal
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import keras_resnet
from keras_resnet.cli import printing
from keras_resnet.cli.flags import define_flags, describe_flags, parse_flags
from keras_resnet.console import printable
from keras_resnet.errors import InputError, RunStopped

BAD_INPUT = 2
FILES, STUDY = " FILE_OR_FOLDER...", " degradation|shortcuts|depth|costs"


class Command(NamedTuple):
    summary: str
    show: Callable[[Any, Any], None]
    formats: tuple[str, ...] = ()
    words: str = ""  # What it takes besides flags.


COMMANDS = {
    "train": Command("Train, evaluate and export a model.", printing.print_training),
    "evaluate": Command("Measure a model on labelled images.", printing.print_evaluation, ("table", "json")),
    "predict": Command("Answer for files and folders.", printing.print_predictions, ("table", "csv", "jsonl"), FILES),
    "export": Command("Write a model for TF Serving, ONNX Runtime or LiteRT.", printing.print_export),
    "analyze": Command("Look inside a trained network.", printing.print_analysis, ("table", "json")),
    "reproduce": Command("Repeat one of the paper's experiments.", printing.print_study, words=STUDY),
}
USAGE = "usage: keras-resnet COMMAND [--help] [flags]\n\n" + "\n".join(
    f"  {name:<9} {command.summary}" for name, command in COMMANDS.items()
)


def main(words: list[str] | None = None) -> None:
    """Run a command. A mistake of the user's ends in one message and a non-zero exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # File names need not be valid text.
    try:
        _run(sys.argv[1:] if words is None else words)
    except BrokenPipeError:  # As after `| head`. Python would fail again on flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (InputError, OSError) as error:
        _exit(f"error: {error}", BAD_INPUT)
    except RunStopped as error:
        _exit(str(error), error.exit_status)
    except KeyboardInterrupt:
        _exit("Interrupted.", 128 + signal.SIGINT)


def _exit(message: str, status: int) -> None:
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    sys.exit(status)


def _run(words: list[str]) -> None:
    name, *words = words or ["--help"]
    if name in ("--help", "-h", "help", "--version"):
        print(keras_resnet.__version__ if name == "--version" else USAGE)
        return
    if name not in COMMANDS:
        raise InputError(f"There is no command {name!r}.\n{USAGE}")
    command, function = COMMANDS[name], getattr(keras_resnet, name)
    flags = define_flags(function, command.formats)
    if {"--help", "-h"} & set(words):
        print(f"usage: keras-resnet {name} [flags]{command.words}\n\n{command.summary}\n\n{describe_flags(flags)}")
        return
    arguments, rest = parse_flags(flags, words)
    output_format = arguments.pop("format") if command.formats else None
    if command.words == FILES:
        arguments["files"] = rest
    elif command.words == STUDY:
        arguments["study"] = " ".join(rest)
    elif rest:
        raise InputError(f"{name} takes only flags, such as --data={rest[0]}; got {rest[0]!r}.")
    command.show(function(**arguments), output_format)
