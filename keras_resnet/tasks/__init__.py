"""What a model is asked for: one label, several tags, or numbers. Each task is one class."""

from keras_resnet.tasks.choosing import TASKS, read_targets, task_from_notes, task_named
from keras_resnet.tasks.labels import Labels
from keras_resnet.tasks.multi_label import MultiLabel
from keras_resnet.tasks.regression import Regression
from keras_resnet.tasks.single_label import SingleLabel
from keras_resnet.tasks.task import Task

__all__ = [
    "TASKS",
    "Labels",
    "MultiLabel",
    "Regression",
    "SingleLabel",
    "Task",
    "read_targets",
    "task_from_notes",
    "task_named",
]
