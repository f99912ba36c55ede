"""Have timm write ResNet-101 and -152 with random weights, and its logits for them, for the tests.

In an environment with timm: `python scripts/write_timm_cases.py "$KERAS_RESNET_TEST_DATA"`.
"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch


def main(data: str) -> None:
    torch.manual_seed(0)
    for depth in (101, 152):
        model = timm.create_model(f"resnet{depth}.a1_in1k").eval()
        images = np.random.default_rng(0).integers(0, 256, (2, 97, 130, 3), np.uint8)
        normalized = (images / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
        with torch.no_grad():
            for name, norm in model.named_modules():
                if isinstance(norm, torch.nn.BatchNorm2d):
                    norm.weight.uniform_(*((0.1, 0.3) if name.endswith("bn3") else (0.8, 1.2)))
                    norm.running_var.uniform_(0.8, 1.2)
                    norm.bias.normal_(0, 0.1)
                    norm.running_mean.normal_(0, 0.1)
            logits = model(torch.tensor(normalized, dtype=torch.float32).permute(0, 3, 1, 2))
        folder = Path(data, "timm-random", f"resnet{depth}")
        timm.models.save_for_hf(model, folder, safe_serialization=True)
        np.savez(folder / "case.npz", images=images, logits=logits.numpy())


if __name__ == "__main__":
    main(*sys.argv[1:])
