"""Weights from the Hugging Face Hub."""

import contextlib
from pathlib import Path

import huggingface_hub

from keras_resnet.errors import InputError
from keras_resnet.weights import state_dicts
from keras_resnet.weights.catalogue import CATALOGUE, HUB_PREFIX
from keras_resnet.weights.state_dicts import CONFIG_FILE, PREPROCESSOR_FILE, WEIGHTS_FILE
from keras_resnet.weights.weights import Weights


def download(name: str) -> Weights:
    """`name` is OWNER/MODEL, with or without @REVISION. One from the catalogue is taken at its pinned revision."""
    repository, _, revision = name.partition("@")
    release = CATALOGUE.get(name)

    def fetch(file: str) -> Path:
        return Path(huggingface_hub.hf_hub_download(repository, file, revision=revision or pinned))

    pinned = release.revision if release else None
    try:
        fetch(CONFIG_FILE)
        if release is None:
            with contextlib.suppress(huggingface_hub.errors.EntryNotFoundError):  # Only Transformers writes it.
                fetch(PREPROCESSOR_FILE)
        path = fetch(WEIGHTS_FILE)
    except Exception as error:  # The Hub's client raises its HTTP library's errors as well as its own.
        raise InputError(
            f"Could not download {repository} ({type(error).__name__}). Check the name and the network, or "
            f"fetch {WEIGHTS_FILE} and {CONFIG_FILE} from https://huggingface.co/{repository} into a folder "
            "and pass that folder as weights. weights=None (--weights=none) needs no download."
        ) from error
    return state_dicts.read(path, HUB_PREFIX + name, release.preprocessing if release else None)
