"""What importing the package does, and which part of it may import which."""

import ast
import json
import os
from pathlib import Path

import pytest

import keras_resnet
from keras_resnet import hardware
from tests.helpers import python

# Each may import only those before it.
ORDER = """errors console storage hardware ridge startup framing architecture weights tasks models data runs inference
exporting reports training studies cli __main__""".split()
CLEAN = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}


def test_imports_run_one_way():
    root = Path(keras_resnet.__file__).parent
    for path in set(root.rglob("*.py")) - {root / "__init__.py"}:
        part = path.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("keras_resnet"):
                for name in node.module.split(".")[1:2] or {alias.name for alias in node.names} - {"__version__"}:
                    assert ORDER.index(name) <= ORDER.index(part), f"{path} imports {name}"


def test_importing_changes_only_onednn():
    code = """
import json, os
os.dup2 = None
import keras_resnet
found = {name: os.environ.get(name) for name in ("TF_CPP_MIN_LOG_LEVEL", "TF_ENABLE_ONEDNN_OPTS")}
print(json.dumps([found, "train" in dir(keras_resnet), keras_resnet.hardware.onednn_is_on()]))
"""
    found, lists_train, is_on = json.loads(python(code, env=CLEAN))
    assert found["TF_CPP_MIN_LOG_LEVEL"] != "3" and lists_train  # TensorFlow itself may set 1.
    assert not hardware.onednn_wins() or (found["TF_ENABLE_ONEDNN_OPTS"], is_on) == ("1", True)


def test_the_users_choice_of_onednn_stands():
    code = "import keras_resnet; print(keras_resnet.hardware.onednn_is_on())"
    assert python(code, env={**CLEAN, hardware.ONEDNN: "0"}) == "False\n"


@pytest.mark.parametrize(
    ("flags", "setting", "advises"), [("avx2", None, True), ("avx2", "0", False), ("asimd", None, False)]
)
def test_the_remedy_is_logged_if_tensorflow_started_without_onednn(
    tmp_path, monkeypatch, messages, flags, setting, advises
):
    (tmp_path / "cpuinfo").write_text(f"flags : {flags}")
    monkeypatch.setattr(hardware, "CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(hardware, "onednn_is_on", lambda: False)
    monkeypatch.setattr(os, "environ", {hardware.ONEDNN: setting} if setting else {})
    hardware.advise_on_onednn.__wrapped__()
    assert any("TF_ENABLE_ONEDNN_OPTS=1" in line for line in messages) == advises
