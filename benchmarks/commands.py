"""Whole commands, from the start of their process to its end."""

import subprocess
import sys
import time
from pathlib import Path


def time_command(tick, *command):
    started = time.perf_counter()
    subprocess.run(command, check=True)
    tick.report(1 / (time.perf_counter() - started))


def first_photo(photos):
    return min(Path(photos).glob("*/*.jpg"))


def one_photo(tick, name, photos):
    time_command(
        tick, sys.executable, "-m", "keras_resnet", "predict", f"--weights=hf://timm/{name}", first_photo(photos)
    )


def export(tick, name, scratch):
    time_command(
        tick, sys.executable, "-m", "keras_resnet", "export", f"--weights=hf://timm/{name}", f"--out={scratch}"
    )
