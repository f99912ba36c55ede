"""The peer for fine-tuning: timm's ResNet-50, frozen, under scikit-learn. It runs in the peers' own environment.

python benchmarks/probe_peer.py FOLDER    # with train/CLASS/ and val/CLASS/; prints the accuracy
"""

import sys

import numpy as np
import timm
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torchvision.datasets import ImageFolder


def main(folder):
    network = timm.create_model("resnet50.a1_in1k", pretrained=True, num_classes=0).eval()
    network = network.to(memory_format=torch.channels_last)  # Its faster layout on a CPU.
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))

    @torch.inference_mode()
    def features(split):
        images = ImageFolder(f"{folder}/{split}", transform)
        batches = torch.utils.data.DataLoader(images, batch_size=16)
        return np.concatenate([network(batch).numpy() for batch, _ in batches]), images.targets

    head = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(*features("train"))
    print(head.score(*features("val")))


if __name__ == "__main__":
    main(*sys.argv[1:])
