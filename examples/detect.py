"""Train keras-cv's RetinaNet on a ResNet of ours. Needs the extra: pip install ".[cv]"

    python examples/detect.py --data=VOC_FOLDER --out=runs/detect

The folder has JPEGImages/, Annotations/, and ImageSets/Main/ with a list of names for each split.
"""

import argparse
import json
from pathlib import Path
from xml.etree import ElementTree

import keras_resnet  # isort: skip (first, so that it can turn oneDNN on)
import keras
import keras_cv
import numpy as np
import tensorflow as tf
from keras_cv.models.retinanet import PredictionHead
from PIL import Image, ImageDraw

from keras_resnet.architecture import named_family
from keras_resnet.framing import stated_shape

CORNERS = ("xmin", "ymin", "xmax", "ymax")
LEAST_OVERLAP = 0.5  # Pascal VOC's.
DRAWN_PICTURES, DRAWN_SCORE = 8, 0.4
COLOURS = ("red", "blue", "green", "darkorange", "purple", "black")


def read_split(folder, split):
    """For each picture: its path, and its objects as (class name, corners as shares of its sides, is difficult)."""
    pictures = []
    for name in (folder / f"ImageSets/Main/{split}.txt").read_text("utf-8-sig").split():
        path, objects = folder / f"JPEGImages/{name}.jpg", []
        sides = Image.open(path).size * 2
        for each in ElementTree.parse(folder / f"Annotations/{name}.xml").findall("object"):
            box = np.float32([each.findtext(f"bndbox/{corner}") for corner in CORNERS]) / sides
            if (box[2:] > box[:2]).all():
                objects.append((each.findtext("name").strip(), box, each.findtext("difficult", "0").strip() == "1"))
        pictures.append((path, objects))
    return pictures


def batches(pictures, names, shape, batch_size, training):
    """Boxes are padded with class -1. Training batches are shuffled, and mirrored at random."""
    most, sides = max(1, *(len(objects) for _, objects in pictures)), np.float32(shape[::-1] * 2)
    boxes, classes = np.zeros((len(pictures), most, 4), np.float32), np.full((len(pictures), most), -1, np.float32)
    for row, (_, objects) in enumerate(pictures):
        for place, (name, box, _) in enumerate(objects if training else ()):
            boxes[row, place], classes[row, place] = box, names.index(name)

    def load(path, boxes, classes):
        image = tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(path), 3), shape, antialias=True)
        if not training:
            return image
        mirrored = tf.gather(boxes, [2, 1, 0, 3], axis=1) * [-1, 1, -1, 1] + [1, 0, 1, 0]
        image, boxes = tf.cond(tf.random.uniform([]) < 0.5, lambda: (image[:, ::-1], mirrored), lambda: (image, boxes))
        return image, {"boxes": boxes * sides, "classes": classes}

    rows = tf.data.Dataset.from_tensor_slices(([str(path) for path, _ in pictures], boxes, classes))
    return (rows.shuffle(len(pictures)) if training else rows).map(load).batch(batch_size, training).prefetch(2)


def build(model, weights, classes, shape):
    """Trained weights keep their statistics, as in the paper. Untrained ones have none to keep."""
    backbone = keras_resnet.ResNet(
        **named_family(model),
        weights=weights,
        include_top=False,
        input_shape=(*shape, 3),
        freeze_bn=weights is not None,
    )
    rare = keras.initializers.Constant(-np.log(99))
    # Smaller anchors and shallower heads than keras-cv's suit small pictures and a CPU.
    anchors = keras_cv.layers.AnchorGenerator(
        "xyxy", [16.0, 48.0, 96.0, 192.0, 384.0], [1, 1.26, 1.59], [0.5, 1.0, 2.0], [8, 16, 32, 64, 128], True
    )
    return keras_cv.models.RetinaNet(
        backbone,
        classes,
        "xyxy",
        anchors,
        prediction_decoder=keras_cv.layers.NonMaxSuppression("xyxy", True, 0.5, 0.05),
        classification_head=PredictionHead(9 * classes, rare, num_conv_layers=1),
        box_head=PredictionHead(9 * 4, keras.initializers.Zeros(), num_conv_layers=1),
    )


def overlaps(box, others):
    common = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(axis=1)
    return common / ((box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1) - common)


def average_precision(name, truths, detections):
    """Pascal VOC's since 2010. Both have a list for each picture; a detection is (class name, corners, score)."""
    own = [[(box, hard) for kind, box, hard in objects if kind == name] for objects in truths]
    found = [(score, row, box) for row, boxes in enumerate(detections) for kind, box, score in boxes if kind == name]
    taken, hits = set(), []
    for _, row, box in sorted(found, key=lambda each: -each[0]):
        shares = overlaps(box, np.reshape([box for box, _ in own[row]], (-1, 4)))
        if shares.max(initial=0) < LEAST_OVERLAP:
            hits.append(False)
        elif not own[row][shares.argmax()][1]:  # A difficult object counts neither way.
            hits.append((row, shares.argmax()) not in taken)
            taken.add((row, shares.argmax()))
    precisions = np.maximum.accumulate((np.cumsum(hits) / np.arange(1, len(hits) + 1))[::-1])[::-1]
    return float(precisions @ hits / sum(not hard for objects in own for _, hard in objects))


def detect(detector, images, names, shape):
    found = detector.predict(images, verbose=0)
    return [
        [(names[int(kind)], box / (shape[::-1] * 2), score) for kind, box, score in zip(*row, strict=True) if kind >= 0]
        for row in zip(found["classes"], found["boxes"], found["confidence"], strict=True)
    ]


def drawn(path, boxes, names):
    picture = Image.open(path).convert("RGB")
    pen = ImageDraw.Draw(picture)
    for name, box, score in (each for each in boxes if each[2] >= DRAWN_SCORE):
        corners, colour = list(box * (picture.size * 2)), COLOURS[names.index(name) % len(COLOURS)]
        pen.rectangle(corners, outline=colour, width=2)
        pen.text((corners[0] + 4, corners[1] + 2), f"{name} {score:.0%}", fill=colour)
    return picture


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True, help="a new or empty folder")
    parser.add_argument("--splits", default="trainval,test", help="the lists to train on and to score")
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--weights", default="imagenet", help="as for the builders, or none")
    parser.add_argument("--image_size", default="256x320", help="HEIGHTxWIDTH, in multiples of 32")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch_size", type=int, default=4)
    options = parser.parse_args()
    if any(options.out.glob("*")):
        parser.error(f"{options.out} is not empty. Name another --out.")
    try:
        shape = stated_shape(options.image_size)
        train, test = (read_split(options.data, split) for split in options.splits.split(","))
    except (OSError, ValueError, ElementTree.ParseError) as error:
        parser.error(f"{error} Check --data, --splits and --image_size.")
    if any(side % 32 for side in shape):
        parser.error(f"--image_size must be in multiples of 32; got {options.image_size}.")
    if shared := {path for path, _ in train} & {path for path, _ in test}:
        parser.error(f"Both splits have {min(shared)}. Pass other --splits.")
    names = sorted({name for _, objects in train for name, _, _ in objects})
    print(f"{len(train)} training and {len(test)} test pictures, of {', '.join(names)}")

    keras.utils.set_random_seed(0)
    detector = build(options.model, None if options.weights == "none" else options.weights, len(names), shape)
    training = batches(train, names, shape, min(options.batch_size, len(train)), training=True)
    steps = options.epochs * len(training)
    rate = keras.optimizers.schedules.CosineDecay(0.0, steps, warmup_target=3e-4, warmup_steps=steps // 10)
    optimizer = keras.optimizers.Adam(rate, global_clipnorm=10)
    detector.compile("smoothl1", "focal", optimizer=optimizer, jit_compile=False)
    detector.fit(training, epochs=options.epochs, shuffle=False, verbose=2)

    detections = detect(detector, batches(test, names, shape, options.batch_size, training=False), names, shape)
    truths = [objects for _, objects in test]
    scored = sorted({name for objects in truths for name, _, hard in objects if not hard})
    precisions = {name: average_precision(name, truths, detections) for name in scored}
    result = {"map": float(np.mean(list(precisions.values()))), "ap": precisions, "classes": names}
    options.out.mkdir(parents=True, exist_ok=True)
    detector.save_weights(options.out / "detector.weights.h5")
    (options.out / "result.json").write_text(json.dumps(result, indent=2))
    for (path, _), boxes in zip(test[:DRAWN_PICTURES], detections, strict=False):
        drawn(path, boxes, names).save(options.out / path.name)
    print(f"mAP {result['map']:.3f} ({', '.join(f'{name} {value:.3f}' for name, value in precisions.items())})")


if __name__ == "__main__":
    main()
