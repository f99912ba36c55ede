import csv
import os
import signal

import keras
import numpy as np
import pytest
from keras import callbacks

from keras_resnet import InputError, RunStopped, load, train
from tests.helpers import after_step, largest_difference, outputs, saved_weights, tinted_arrays

IMAGES, LABELS = tinted_arrays(9, seed=100)
# The held-out labels are wrong, so the held-out loss rises as the model learns.
OPTIONS = {
    "data": (tinted_arrays(24), (IMAGES, (LABELS + 1) % 3)),
    "model": "resnet8",
    "stages": (1,),
    "epochs": 12,
    "batch_size": 8,
    "mirror": False,
}


class Spy(callbacks.Callback):
    def __init__(self):
        super().__init__()
        self.events, self.weights = [], []

    def on_train_begin(self, logs=None):
        self.events.append("begin")

    def on_train_batch_end(self, batch, logs=None):
        self.events.append(batch)

    def on_epoch_end(self, epoch, logs=None):
        self.events.append(f"epoch {epoch}")
        self.weights.append(self.model.get_weights())

    def on_train_end(self, logs=None):
        self.events.append("end")


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_the_usual_callbacks_and_a_users_own(tmp_path):
    spy, best = Spy(), callbacks.ModelCheckpoint(tmp_path / "best.keras", "val_accuracy", save_best_only=True)
    every = callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras")
    options = {**OPTIONS, "epochs": 2, "precision": "bfloat16"}
    train(out=tmp_path / "run", callbacks=[spy, best, every, callbacks.CSVLogger(tmp_path / "log.csv")], **options)
    assert spy.events == ["begin", 0, 1, 2, "epoch 0", 0, 1, 2, "epoch 1", "end"]
    rows = rows_of(tmp_path / "log.csv")
    assert best.best == max(float(row["val_accuracy"]) for row in rows)
    last = keras.saving.load_model(tmp_path / "2.keras")
    loss = (
        -np.log(outputs(last, IMAGES)[np.arange(9), (LABELS + 1) % 3]) * 0.9
        - np.log(outputs(last, IMAGES)).mean(1) / 10
    )
    assert float(rows[1]["val_loss"]) == pytest.approx(loss.mean(), rel=0.05)
    assert last.get_layer("conv1_conv").compute_dtype == "float32"
    assert load(tmp_path / "best.keras").task.names == ("0", "1", "2")


def test_early_stopping_keeps_the_best_weights_even_through_a_resume(tmp_path, monkeypatch):
    def run(name, *others):
        stopping = callbacks.EarlyStopping(patience=3, restore_best_weights=True)
        log = callbacks.CSVLogger(tmp_path / f"{name}.csv")
        return train(out=tmp_path / name, callbacks=[stopping, log, *others], precision="float32", **OPTIONS)

    spy = Spy()
    result = run("whole", spy)
    best = np.argmin([float(row["val_loss"]) for row in rows_of(tmp_path / "whole.csv")])
    assert result["stopped_early"] and result["steps"] == 3 * (best + 4)
    assert largest_difference(saved_weights(tmp_path / "whole"), spy.weights[best]) == 0

    after_step(monkeypatch, 3 * (best + 2), lambda: os.kill(os.getpid(), signal.SIGTERM))
    with pytest.raises(RunStopped):
        run("broken")
    assert run("broken")["steps"] == result["steps"]
    assert largest_difference(saved_weights(tmp_path / "broken"), spy.weights[best]) == 0
    assert rows_of(tmp_path / "broken.csv") == rows_of(tmp_path / "whole.csv")


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (callbacks.ReduceLROnPlateau(), "ReduceLROnPlateau cannot work"),
        (callbacks.LearningRateScheduler(lambda epoch: 0.1), "LearningRateScheduler cannot work"),
        (callbacks.EarlyStopping("val_auc", mode="max"), "EarlyStopping monitors 'val_auc'.*val_top1"),
        (print, "must be keras.callbacks.Callback"),
    ],
)
def test_one_that_cannot_work_is_refused_by_name(callback, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(out=tmp_path, callbacks=[callback], **OPTIONS)
    assert not (tmp_path / "config.json").exists()
