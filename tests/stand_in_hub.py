"""Tiny networks under other libraries' keys, and a folder that answers in the Hub's place."""

import json

import numpy as np
import safetensors.numpy

from keras_resnet.architecture import IMAGENET_DEPTHS

CLIP_KEYS = {"conv1": "conv1_1x1", "conv2": "conv2_kxk", "conv3": "conv3_1x1"}


def timm_state(block, stages, width=4, variant="v1.5", seed=0):
    """Random tensors under timm's names, at a small width."""
    rng, state = np.random.default_rng(seed), {}

    def add(conv, norm, outputs, inputs, size):
        state[f"{conv}.weight"] = rng.normal(0, (inputs * size**2 / 2) ** -0.5, (outputs, inputs, size, size))
        for part, low in {"weight": 0.6, "bias": 0.1, "running_mean": 0, "running_var": 0.8}.items():
            state[f"{norm}.{part}"] = rng.uniform(low, low + 0.2, outputs)

    deep = [("conv1.0", "conv1.1"), ("conv1.3", "conv1.4"), ("conv1.6", "bn1")]
    stem = {"d": deep, "clip": [(f"stem.conv{n}.conv", f"stem.conv{n}.bn") for n in "123"]}.get(variant)
    for keys, outputs, inputs in zip(stem or [], (width // 2, width // 2, width), (3, *[width // 2] * 2), strict=False):
        add(*keys, outputs, inputs, 3)
    if not stem:
        add("conv1", "bn1", width, 3, 7)
    shortcut = {"d": ("downsample.1", "downsample.2"), "clip": ("shortcut.conv.conv", "shortcut.conv.bn")}
    channels = width
    for stage, count in enumerate(stages):
        inner = width << stage
        layout = [(inner, 3), (inner, 3)] if block == "basic" else [(inner, 1), (inner, 3), (4 * inner, 1)]
        for index in range(count):
            name = f"stages.{stage}.{index}" if variant == "clip" else f"layer{stage + 1}.{index}"
            if channels != layout[-1][0]:
                keys = shortcut.get(variant, ("downsample.0", "downsample.1"))
                add(*(f"{name}.{key}" for key in keys), layout[-1][0], channels, 1)
            for number, (filters, size) in enumerate(layout, start=1):
                conv = f"conv{number}"
                keys = (
                    (f"{CLIP_KEYS[conv]}.conv", f"{CLIP_KEYS[conv]}.bn") if variant == "clip" else (conv, f"bn{number}")
                )
                add(*(f"{name}.{key}" for key in keys), filters, channels, size)
                channels = filters
    head = "head.proj" if variant == "clip" else "fc"
    state |= {f"{head}.weight": rng.normal(0, 0.1, (1000, channels)), f"{head}.bias": np.zeros(1000)}
    return {key: np.float32(value) for key, value in state.items()}


def write_state(folder, state, config=None):
    folder.mkdir(parents=True)
    safetensors.numpy.save_file(state, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config or {}))
    return folder


def serve_hub(folder, monkeypatch):
    """Gives the list of (repository, revision) that have been asked for."""
    write_state(folder / "timm/resnet18.a1_in1k", timm_state(*IMAGENET_DEPTHS[18]))
    write_state(folder / "timm/resnet50d.ra2_in1k", timm_state("bottleneck", (1, 1), variant="d"))
    write_state(folder / "timm/resnet50_clip.openai", timm_state("bottleneck", (1, 1), variant="clip", seed=1))
    asked = []

    def download(repository, name, revision):
        asked.append((repository, revision))
        return (folder / repository / name).resolve(True)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    return asked
