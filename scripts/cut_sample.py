"""Cut the bundled sample from Fashion-MNIST: the first 500 training and 100 test images of each class.

Run `apt-get install dataset-fashion-mnist`, then `python scripts/cut_sample.py [FOLDER]`.
"""

import gzip
import sys
from pathlib import Path

import numpy as np

DEBIAN_FOLDER = "/usr/share/datasets/fashion-mnist"
TARGET = Path(__file__).parents[1] / "keras_resnet/data/sample/fashion_mnist.npz"
CLASS_NAMES = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot".split(",")


def read_idx(path: Path, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


def main(folder: str = DEBIAN_FOLDER) -> None:
    arrays = {"class_names": np.array(CLASS_NAMES)}
    for split, prefix, per_class in (("train", "train", 500), ("test", "t10k", 100)):
        images = read_idx(Path(folder, f"{prefix}-images-idx3-ubyte.gz"), 16).reshape(-1, 28, 28)
        labels = read_idx(Path(folder, f"{prefix}-labels-idx1-ubyte.gz"), 8)
        rows = np.sort(np.concatenate([np.flatnonzero(labels == label)[:per_class] for label in range(10)]))
        arrays |= {f"{split}_images": images[rows], f"{split}_labels": labels[rows]}
    np.savez_compressed(TARGET, **arrays)


if __name__ == "__main__":
    main(*sys.argv[1:])
