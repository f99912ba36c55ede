"""A SavedModel, as the next version in a folder that TF Serving watches."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

from keras_resnet import storage
from keras_resnet.errors import InputError, require_choice
from keras_resnet.exporting.checking import sample_requests
from keras_resnet.exporting.formats import Format, Served, notes_for
from keras_resnet.exporting.int8_ops import Native
from keras_resnet.exporting.quantising import Quantised
from keras_resnet.exporting.signatures import signatures
from keras_resnet.exporting.warmup import write_warmup
from keras_resnet.inference.predictor import PRECISIONS, Predictor
from keras_resnet.inference.steps import Arithmetic, WithVariables

GRAPH_FILE = "saved_model.pb"
NOTES_FILE = "assets.extra/model.json"
# Kernels run fastest as constants, but a server then holds a dozen copies of them. Larger models have variables.
MOST_CONSTANTS = {"float32": 12_000_000, "bfloat16": 45_000_000}


class SavedModel(Format):
    name = "saved_model"

    def require_possible(self, out: Path, precision: str) -> None:
        require_choice("precision", precision, (*PRECISIONS, "int8"))
        if precision == "int8" and not Native.is_available():
            raise InputError(
                "This TensorFlow has no int8 convolution, which its x86 builds for Linux and Windows have. "
                "Pass format=onnx or format=litert, whose int8 runs here."
            )
        if out.is_file() or (out / GRAPH_FILE).exists():
            raise InputError(f"out={out} is a file or a single version. Name the folder that holds the versions.")

    @contextlib.contextmanager
    def place_for_draft(self, out: Path) -> Iterator[Path]:
        out.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            folder = out if storage.tensorflow_can_open(out) else Path(stack.enter_context(storage.ascii_scratch()))
            yield stack.enter_context(super().place_for_draft(folder / "version"))

    def write(self, draft: Path, predictor: Predictor, network: Quantised | None) -> None:
        variables = WithVariables(may_stall=not tf.config.get_visible_devices("GPU"))
        is_small = predictor.model.count_params() <= MOST_CONSTANTS[predictor.precision]
        arithmetic = Native(network) if network else Arithmetic() if is_small else variables
        traced = signatures(predictor, predictor.graph(arithmetic))
        holder = tf.Module()
        holder.kernels = arithmetic.variables()
        tf.saved_model.save(holder, str(draft), traced)
        write_warmup(draft, sample_requests(predictor, 1))
        storage.write_json(draft / NOTES_FILE, notes_for(predictor))

    def open(self, draft: Path) -> Served:
        return tf.saved_model.load(str(draft)).signatures

    def publish(self, draft: Path, out: Path) -> Path:
        for path in filter(Path.is_file, draft.rglob("*")):
            storage.flush_to_disk(path)
        can_rename = draft.parent == out and storage.renames_folders_at_once(out)
        while True:
            version = out / str(max(map(_number, _numbered_in(out)), default=0) + 1)
            try:
                return draft.rename(version) if can_rename else _copy(draft, version)
            except OSError:  # Neither way goes onto a folder with files in it, so a rival export is safe.
                if not version.exists() and not can_rename:
                    raise
                can_rename = can_rename and version.exists()


def _copy(draft: Path, version: Path) -> Path:
    """With the graph last. Until that is there, a server fails to load the version and keeps its last one."""
    version.mkdir()
    try:
        shutil.copytree(
            draft, version, ignore=shutil.ignore_patterns(GRAPH_FILE), copy_function=shutil.copyfile, dirs_exist_ok=True
        )
        with storage.replacing(version / GRAPH_FILE) as partial:
            shutil.copyfile(draft / GRAPH_FILE, partial)
    except BaseException:
        shutil.rmtree(version)
        raise
    return version


def has_version(folder: Path) -> bool:
    """For a folder that no one else writes to. What a killed copy has left is removed."""
    for version in _numbered_in(folder):
        if not (version / GRAPH_FILE).exists():
            shutil.rmtree(version)
    return bool(_numbered_in(folder))


def _numbered_in(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*") if path.name.isdecimal()]


def _number(version: Path) -> int:
    return int(version.name)
