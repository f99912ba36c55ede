"""torchvision, ONNX Runtime and OpenVINO. This file runs in the peers' own environment."""

import os
import sys
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch import nn
from torchvision.transforms import v2

from benchmarks.commands import first_photo, time_command

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TIMM_SCRIPT = """
import sys, timm, torch
from PIL import Image
model = timm.create_model(sys.argv[1], pretrained=True).eval()
prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
with torch.inference_mode():
    print(model(prepare(Image.open(sys.argv[2]).convert("RGB"))[None]).softmax(1).topk(5))
"""


class OptionA(nn.Module):
    def forward(self, x):
        return nn.functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 0, x.shape[1]))


def build(depth):
    """The paper's network: torchvision's, with a bottleneck's stride moved to where v1 has it."""
    if hasattr(torchvision.models, f"resnet{depth}"):
        model = getattr(torchvision.models, f"resnet{depth}")()
        for block in model.modules():
            if isinstance(block, torchvision.models.resnet.Bottleneck):
                block.conv1.stride, block.conv2.stride = block.conv2.stride, block.conv1.stride
        return model
    block = torchvision.models.resnet.BasicBlock
    blocks = [
        block(width // 2, width, 2, OptionA()) if width > 16 and index == 0 else block(width, width)
        for width in (16, 32, 64)
        for index in range((depth - 2) // 6)
    ]
    stem = [nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU(inplace=True)]
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


def train(tick, depth, size, batch, compiled=False):
    torch.backends.cudnn.benchmark = True
    model = build(depth).to(DEVICE, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, 0.9, weight_decay=1e-4, fused=True)
    images = torch.randn(batch, 3, size, size).to(DEVICE, memory_format=torch.channels_last)
    labels = torch.arange(batch, device=DEVICE) % 10
    forward = torch.compile(model) if compiled else model
    fast_bfloat16 = DEVICE == "cuda" or torch.cpu._is_avx512_bf16_supported()
    while True:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=fast_bfloat16):
            loss = nn.functional.cross_entropy(forward(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()
        tick(batch)


def _onnx_file(batch, scratch):
    path = str(Path(scratch, "resnet50.onnx"))
    torch.onnx.export(build(50).eval(), (torch.zeros(batch, 3, 224, 224),), path, input_names=["images"])
    return path, np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)


def _in_onnx_runtime(tick, path, images):
    import onnxruntime

    providers = [name for name in onnxruntime.get_available_providers() if name.startswith(("CUDA", "CPU"))]
    session = onnxruntime.InferenceSession(path, providers=providers)
    while True:
        session.run(None, {"images": images})
        tick(len(images))


def _in_open_vino(tick, model, images):
    import openvino

    compiled = openvino.compile_model(model, "CPU", {"PERFORMANCE_HINT": "LATENCY"})  # bfloat16, where the CPU has it.
    while True:
        compiled(images)
        tick(len(images))


def onnx_runtime(tick, batch, scratch):
    _in_onnx_runtime(tick, *_onnx_file(batch, scratch))


def open_vino(tick, batch, scratch):
    _in_open_vino(tick, *_onnx_file(batch, scratch))


def open_vino_int8(tick, batch, shape, name, photos):
    import nncf
    import openvino
    import timm

    transform = v2.Compose([v2.Resize(shape), v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True)])
    pictures = torchvision.datasets.ImageFolder(photos, transform)
    images = torch.stack([4 * pictures[row][0] - 2 for row in range(batch)])
    model = openvino.convert_model(timm.create_model(name, pretrained=True).eval(), example_input=images)
    model.reshape(list(images.shape))
    _in_open_vino(tick, nncf.quantize(model, nncf.Dataset([images.numpy()])), images.numpy())


def _pixels(batch, shape):
    return np.random.default_rng(0).integers(0, 256, (batch, *shape, 3), np.uint8)


def our_file_in_onnx_runtime(tick, batch, shape, export):
    _in_onnx_runtime(tick, export, _pixels(batch, shape))


def our_file_in_open_vino(tick, batch, shape, export):
    import openvino

    model = openvino.Core().read_model(Path(export).read_bytes())
    model.reshape([batch, *shape, 3])
    _in_open_vino(tick, model, _pixels(batch, shape))


def one_photo(tick, name, photos):
    time_command(tick, sys.executable, "-c", TIMM_SCRIPT, name, first_photo(photos))


def input_pipeline(tick, batch, photos):
    transform = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.PILToTensor()])
    images = torchvision.datasets.ImageFolder(photos, transform)
    order = torch.utils.data.RandomSampler(images, replacement=True, num_samples=10**7)
    for _ in torch.utils.data.DataLoader(images, batch, sampler=order, num_workers=os.cpu_count()):
        tick(batch)
