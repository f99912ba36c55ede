"""Training batches that are made on other machines, by the tf.data service."""

import socket
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

import tensorflow as tf

from keras_resnet.data.images import WHOLE_FILE, Encoded, Images
from keras_resnet.errors import InputError

MOST_WAITING = 64  # Batches that have overtaken the next one. With more, its worker is taken for lost.
CONNECTION_SECONDS = 10


def require_usable(address: str, images: Images) -> None:
    if not isinstance(images, Encoded) or (images.offsets != WHOLE_FILE).any() or images.scratch:
        raise InputError(
            "data_service needs image files that its workers can open, not arrays, TFRecords or embedded images. "
            "Drop it, or write the images to a shared folder."
        )
    try:
        parts = urlsplit(address if "://" in address else f"grpc://{address}")
        if not parts.hostname or not parts.port:
            raise ValueError("it needs a host and a port")
        socket.create_connection((parts.hostname, parts.port), CONNECTION_SECONDS).close()
    except (OSError, ValueError) as error:
        raise InputError(
            f"data_service={address} cannot be reached: {error}. Start the dispatcher, and name it as grpc://HOST:PORT."
        ) from error


def served(address: str, numbered_from: Callable[[int], tf.data.Dataset], first_step: int) -> tf.data.Dataset:
    """The batches of `numbered_from(first_step)`, which gives (step, batch). The service deals the steps out to its
    workers, and they are put back in order here."""
    numbered = numbered_from(first_step)
    arriving = numbered.apply(
        tf.data.experimental.service.distribute(tf.data.experimental.service.ShardingPolicy.DYNAMIC, address)
    )

    def in_order() -> Iterator[Any]:
        wanted, waiting = first_step, {}
        for step, batch in arriving:
            if int(step) >= wanted:
                waiting[int(step)] = batch
            while wanted in waiting or len(waiting) > MOST_WAITING:
                yield waiting.pop(wanted) if wanted in waiting else next(iter(numbered_from(wanted)))[1]
                wanted += 1

    return tf.data.Dataset.from_generator(in_order, output_signature=numbered.element_spec[1])
