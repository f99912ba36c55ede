"""The figures for `unknown`, calibration, suspect labels and maps, all with the default settings.

    python -m benchmarks.trust PHOTOS TEST OUT [OTHER_PHOTOS...]

PHOTOS has train/ and val/ with class folders, and TEST more photos of those classes. The runs stay in OUT.
"""

import html
import re
import shutil
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import keras_resnet

SWAPPED = 0.05
MARK = 0.2  # Of the short side.
RANDOM = np.random.default_rng(0)


def unknown_share(run, folder):
    return f"{np.mean([each['unknown'] for each in keras_resnet.predict(folder, run=run)]):.1%}"


def plain(photos, test, out, others):
    run = keras_resnet.train(photos, out=out / "plain")["out"]
    found = keras_resnet.evaluate(run, test)
    print({name: round(found[name], 4) for name in ("top1", "calibration_error", "unknown_share")})
    for folder in others:
        print(f"Unknown in {folder}: {unknown_share(run, folder)}")


def left_out(photos, test, out):
    name = max(path.name for path in (photos / "train").iterdir() if path.is_dir())
    data = shutil.copytree(photos, out / "fewer", ignore=shutil.ignore_patterns(name))
    run = keras_resnet.train(data, out=out / "left-out")["out"]
    print(f"Unknown in the left-out class {name}: {unknown_share(run, test / name)}")


def swapped(photos, out):
    data = shutil.copytree(photos, out / "noisy")
    files, swaps = sorted(data.glob("train/*/*")), set()
    for row in RANDOM.permutation(len(files))[: int(SWAPPED * len(files))]:
        wrong = RANDOM.choice(sorted({path.parent for path in files} - {files[row].parent}))
        swaps.add(files[row].rename(wrong / files[row].name).name)
    report = Path(keras_resnet.train(data, out=out / "swapped")["out"], "report.html").read_text("utf-8")
    names = re.findall(r"<small>(.*?)</small>", report.split("labels that may be wrong")[1].split("<h2>")[0])
    first = {Path(html.unescape(name)).name for name in names[: 2 * len(swaps)]}
    print(f"{len(first & swaps)} of {len(swaps)} swaps are among the first {2 * len(swaps)} suspects")


def marked(photos, out):
    """A blue disc or a chequered square, anywhere on a photo, decides its class."""
    boxes = {}
    for split, count in (("train", 200), ("val", 100)):
        for number, path in enumerate(RANDOM.permutation(sorted(photos.glob(f"{split}/*/*")))[:count]):
            picture, kind = Image.open(path).convert("RGB"), ("disc", "square")[number % 2]
            side = int(MARK * min(picture.size))
            x, y = (int(RANDOM.integers(0, length - side)) for length in picture.size)
            if kind == "disc":
                ImageDraw.Draw(picture).ellipse((x, y, x + side, y + side), "blue", "white", side // 8)
            else:
                squares = Image.fromarray(np.uint8(np.indices((4, 4)).sum(axis=0) % 2 * 255))
                picture.paste(squares.resize((side, side), Image.Resampling.NEAREST), (x, y))
            target = out / f"marks/{split}/{kind}/{number}.jpg"
            target.parent.mkdir(parents=True, exist_ok=True)
            picture.save(target, quality=95)
            boxes |= {target: (x, y, side)} if split == "val" else {}
    result = keras_resnet.train(out / "marks", out=out / "marked")
    predictor = keras_resnet.load(result["out"])
    offsets = [(np.subtract(predictor.explain(path).info["peak"], box[:2]), box[2]) for path, box in boxes.items()]
    hits = np.mean([offset.min() >= 0 and offset.max() <= side for offset, side in offsets])
    print(f"The peak is on the mark in {hits:.0%} of {len(boxes)} pictures; top-1 {result['top1']:.3f}")


if __name__ == "__main__":
    photos, test, out, *others = map(Path, sys.argv[1:])
    plain(photos, test, out, others)
    swapped(photos, out)
    marked(photos, out)
    left_out(photos, test, out)
