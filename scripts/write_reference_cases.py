"""Have timm and Transformers compute the numbers that the tests hold our readers to.

In an environment with those libraries:

    python scripts/write_reference_cases.py tests/stored/references.npz    # what the released weights give
    python scripts/write_reference_cases.py "$KERAS_RESNET_TEST_DATA"      # ResNet-101 and -152, with random weights
"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch
import transformers

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLASSIFIERS = "resnet34d.ra2_in1k resnet50d.ra2_in1k wide_resnet50_2.racm_in1k resnext50_32x4d.a1h_in1k".split()


def tensor(images, mean=MEAN, std=STD):
    return torch.tensor((images / 255 - mean) / std, dtype=torch.float32).permute(0, 3, 1, 2)


def write_random(data):
    for depth in (101, 152):
        model = timm.create_model(f"resnet{depth}.a1_in1k").eval()
        for name, norm in model.named_modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.weight.uniform_(*((0.1, 0.3) if name.endswith("bn3") else (0.8, 1.2)))
                norm.running_var.uniform_(0.8, 1.2)
                norm.bias.normal_(0, 0.1)
                norm.running_mean.normal_(0, 0.1)
        images = np.random.default_rng(0).integers(0, 256, (2, 97, 130, 3), np.uint8)
        folder = Path(data, "timm-random", f"resnet{depth}")
        timm.models.save_for_hf(model, folder, safe_serialization=True)
        np.savez(folder / "case.npz", images=images, logits=model(tensor(images)).numpy())


def write_released(path):
    """Logits or, of a backbone, the mean of its last map. Odd sides show how each network pads."""
    odd = np.random.default_rng(0).integers(0, 256, (1, 13, 17, 3), np.uint8).repeat(11, 1).repeat(11, 2)
    even = odd[:, :128, :160]  # timm's CLIP takes no other kind.
    outputs = {f"timm/{name}": timm.create_model(name, pretrained=True).eval()(tensor(odd)) for name in CLASSIFIERS}
    clip = timm.create_model("resnet50_clip.openai", pretrained=True).eval()
    maps = clip.forward_features(tensor(even, clip.pretrained_cfg["mean"], clip.pretrained_cfg["std"]))
    outputs["timm/resnet50_clip.openai"] = maps.mean((2, 3))
    classifier = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    outputs["microsoft/resnet-50"] = classifier(tensor(odd)).logits
    detector = transformers.DetrModel.from_pretrained("facebook/detr-resnet-50")
    maps, _ = detector.backbone(tensor(odd), torch.ones(odd.shape[:3]))[-1]
    outputs["facebook/detr-resnet-50"] = maps.mean((2, 3))
    np.savez_compressed(path, odd=odd, even=even, **{name: output.numpy() for name, output in outputs.items()})


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    (write_released if sys.argv[1].endswith(".npz") else write_random)(sys.argv[1])
