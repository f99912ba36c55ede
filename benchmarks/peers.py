"""torchvision, ONNX Runtime and OpenVINO. This file runs in the peers' own environment."""

import os
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch import nn
from torchvision.transforms import v2

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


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


def onnx_runtime(tick, batch, scratch):
    import onnxruntime

    path, images = _onnx_file(batch, scratch)
    providers = [name for name in onnxruntime.get_available_providers() if name.startswith(("CUDA", "CPU"))]
    session = onnxruntime.InferenceSession(path, providers=providers)
    while True:
        session.run(None, {"images": images})
        tick(batch)


def open_vino(tick, batch, scratch):
    import openvino

    path, images = _onnx_file(batch, scratch)
    model = openvino.compile_model(path, "CPU", {"PERFORMANCE_HINT": "LATENCY"})  # bfloat16, where the CPU has it.
    while True:
        model(images)
        tick(batch)


def input_pipeline(tick, batch, photos):
    transform = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.PILToTensor()])
    images = torchvision.datasets.ImageFolder(photos, transform)
    order = torch.utils.data.RandomSampler(images, replacement=True, num_samples=10**7)
    for _ in torch.utils.data.DataLoader(images, batch, sampler=order, num_workers=os.cpu_count()):
        tick(batch)
