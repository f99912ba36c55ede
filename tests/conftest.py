import logging
import os
import random
from pathlib import Path

import pytest

import keras_resnet
from keras_resnet.console import log
from tests.helpers import TINY, write_classes

DATA_VARIABLE = "KERAS_RESNET_TEST_DATA"


def pytest_configure():
    import tensorflow as tf

    # Logical devices can only be made before TensorFlow starts.
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)


@pytest.fixture(autouse=True)
def same_weights_every_time():
    random.seed(0)  # Keras's initializers take their seeds from it.


@pytest.fixture(scope="session")
def real_data():
    """Finds one of the data sets that docs/development.md lists."""

    def find(name):
        path = Path(os.environ.get(DATA_VARIABLE, "unset"), name)
        if DATA_VARIABLE not in os.environ or not path.exists():
            pytest.skip(f"needs {name} in the folder that {DATA_VARIABLE} names")
        return path

    return find


@pytest.fixture
def messages():
    """What the library logs during the test."""
    lines = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    log.addHandler(handler)
    yield lines
    log.removeHandler(handler)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """An unsplit folder whose class names would be markup or a formula if they were not escaped."""
    return write_classes(tmp_path_factory.mktemp("photos"), ["<b>red", "=green", "blué"], 15)


@pytest.fixture(scope="session")
def run_arguments(photos):
    return {"data": photos, **TINY, "steps": 30, "batch_size": 12, "precision": "float32"}


@pytest.fixture(scope="session")
def run(tmp_path_factory, run_arguments):
    """A finished run. Tests that change it work on a copy."""
    folder = tmp_path_factory.mktemp("runs") / "first"
    keras_resnet.train(out=folder, checkpoint_every=10, **run_arguments)
    return folder
