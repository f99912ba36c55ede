"""Parquet files, with paths or with the images themselves as on the Hugging Face Hub."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_resnet.data.sources.sheets import Sheet, file_rank
from keras_resnet.data.sources.tree import IMAGE_MAGIC, class_name
from keras_resnet.errors import InputError, first_line, some

SUFFIX = ".parquet"
BATCH = 64


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    import pyarrow.parquet  # Slow to import.

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a whole Parquet file ({first_line(error)}). Download it again.") from error


def image_column(path: str) -> str | None:
    """The column that holds image files' bytes."""
    with _opened(path) as file:
        rows: list[dict[str, Any]] = next((batch.to_pylist() for batch in file.iter_batches(1)), [{}])
        values = {name: _bytes_in(value) for name, value in rows[0].items()}
    found = [name for name, value in values.items() if IMAGE_MAGIC.match(value)]
    found = found or [name for name, value in values.items() if value]
    best = [name for name in found if file_rank(name) == min(map(file_rank, found))]
    if len(best) > 1:
        raise InputError(f"{path}: the images could be {some(best)}. Call just one of them 'image'.")
    return best[0] if best else None


def images_in(path: str, column: str) -> Iterator[bytes]:
    with _opened(path) as file:
        for batch in file.iter_batches(BATCH, columns=[column]):
            yield from map(_bytes_in, batch.column(0).to_pylist())


def read_sheet(path: str, without: str | None = None) -> Sheet:
    """Numbers that the Hub's metadata has names for become those names."""
    columns: dict[str, np.ndarray] = {}
    classes = {}
    with _opened(path) as file:
        schema, count = file.schema_arrow, file.metadata.num_rows
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        for name in (name for name in schema.names if name != without):
            kind, feature = str(schema.field(name).type), features.get(name) or {}
            if kind.startswith("struct<") and "path: string" in kind:  # The Hub's image, as a reference.
                cells = file.read([f"{name}.path"]).column(0).to_pylist()
                columns |= text_columns(name, [(cell or {}).get("path") for cell in cells])
            elif "binary" not in kind and "struct<" not in kind and not kind.startswith("map<"):
                feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
                names = tuple(map(class_name, feature.get("names") or ()))
                columns |= text_columns(name, file.read([name]).column(0).to_pylist(), names)
                if names and "list<" not in kind:
                    classes[name] = names
    return Sheet(columns, np.full(count, path, object), np.arange(1, count + 1), classes=classes, unit="row")


def text_columns(name: str, values: list[Any], names: tuple[str, ...] = ()) -> dict[str, np.ndarray]:
    """A list is tags, or else as many columns if it is a row of flags or of decimals in every image."""

    def text(value: Any) -> str:
        if isinstance(value, list):
            return "".join(f"{text(item)};" for item in value)
        if value is None or (names and isinstance(value, int)):
            return names[value] if value is not None and 0 <= value < len(names) else "NaN"
        return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value).strip()

    if values and not names and all(isinstance(value, list) and len(value) == len(values[0]) > 0 for value in values):
        items = {item for value in values for item in value if not isinstance(item, list)}
        if items and (items <= {0, 1} or all(isinstance(item, float) for item in items)):
            cells = np.array([list(map(text, value)) for value in values], object)
            return {f"{name}_{number}": column for number, column in enumerate(cells.T)}
    return {name: np.array(list(map(text, values)), object)}


def _bytes_in(value: Any) -> bytes:
    value = value.get("bytes") if isinstance(value, dict) else value
    return value if isinstance(value, bytes) else b""
