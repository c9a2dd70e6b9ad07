"""Pretrained image classifiers, each compiled from its PyTorch module in one call.

    python -m benchmarks.classifiers PHOTO_FOLDER [NAME...]

It prints how often the top class on `model` is the one that PyTorch gives in float.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from torch import nn

import tilewright
from tilewright.frontend.data.pictures import decode, is_image
from tilewright.frontend.data.pixels import SCALINGS
from tilewright.support import progress

CALIBRATION_CROPS, TEST_CROPS = 28, 56
NO_PHOTOGRAPH = "mnist_nine.bmp"
"""A handwritten digit, which belongs to no ImageNet class."""


def _conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv(inputs, width, 1), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = _conv(width, width, 3, stride), nn.BatchNorm2d(width)
        self.conv3, self.bn3 = _conv(width, 4 * width, 1), nn.BatchNorm2d(4 * width)
        self.downsample = nn.Sequential()
        if inputs != 4 * width:
            self.downsample.extend([_conv(inputs, 4 * width, 1, stride), nn.BatchNorm2d(4 * width)])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())).relu()
        return (self.bn3(self.conv3(y)) + self.downsample(x)).relu()


class ResNet(nn.Module):
    """It takes timm's weights. timm itself needs torchvision, which not every PyTorch has."""

    def __init__(
        self, depths: Sequence[int] = (3, 4, 6, 3), width: int = 64, classes: int = 1000
    ) -> None:
        super().__init__()
        self.conv1, self.bn1, channels = _conv(3, width, 7, 2), nn.BatchNorm2d(width), width
        self.stages = [nn.Sequential() for _ in depths]
        for index, (stage, depth) in enumerate(zip(self.stages, depths)):
            self.add_module(f"layer{index + 1}", stage)
            for block in range(depth):
                stage.append(Bottleneck(channels, width << index, 2 if index and not block else 1))
                channels = 4 * width << index
        self.fc = nn.Linear(channels, classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = nn.functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        for stage in self.stages:
            x = stage(x)
        return self.fc(x.mean((2, 3)))


def _resnet(name: str) -> nn.Module:
    module = ResNet()
    module.load_state_dict(load_file(hf_hub_download(name, "model.safetensors")))
    return module


def _transformer(name: str) -> nn.Module:
    from transformers import AutoModelForImageClassification

    return AutoModelForImageClassification.from_pretrained(name, use_safetensors=True)


@dataclass(frozen=True)
class Classifier:
    load: Callable[[str], nn.Module]
    pixels: str


CLASSIFIERS = {
    "google/vit-base-patch16-224": Classifier(_transformer, "signed"),
    "timm/resnet50.a1_in1k": Classifier(_resnet, "imagenet"),
}


def photographs(folder: Path) -> list[Image.Image]:
    files = (each for each in sorted(folder.iterdir()) if each.name != NO_PHOTOGRAPH)
    return [decode(each)[0] for each in files if each.is_file() and is_image(each)]


def crops(
    photos: Sequence[Image.Image], count: int, pixels: str, *, test: bool, size: int = 224
) -> np.ndarray:
    """Seeded squares of each photo in turn, half of them mirrored, with their channels first.

    Those for a `test` are larger than any for calibration, so the two sets share none.
    """
    rng, scaling, found = np.random.default_rng(int(test)), SCALINGS[pixels], []
    for index in range(count):
        photo = photos[index % len(photos)]
        side = min(photo.size) * (rng.uniform(0.8, 1) if test else rng.uniform(0.5, 0.8))
        left, top = (rng.uniform(0, extent - side) for extent in photo.size)
        box = left, top, left + side, top + side
        square = np.asarray(photo.resize((size, size), Image.Resampling.BICUBIC, box))
        found.append(square[:, :: rng.choice([1, -1])])
    values = (np.stack(found) - np.float32(scaling.mean)) / np.float32(scaling.deviation)
    return np.ascontiguousarray(values.transpose(0, 3, 1, 2))


def logits(
    module: nn.Module, calibration: np.ndarray, test: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Ours, with default settings, and PyTorch's own."""

    def run(model: Callable[..., Any], text: str) -> np.ndarray:
        results = (model(torch.from_numpy(each[None])) for each in progress.track(test, text))
        return torch.cat([getattr(each, "logits", each) for each in results]).numpy()

    with (
        tilewright.compile(module, "transformer", calibration=calibration) as compiled,
        torch.no_grad(),
    ):
        return run(compiled, "Running"), run(module.eval(), "Running in float")


def agreement(name: str, folder: Path, count: int = TEST_CROPS) -> tuple[int, int]:
    """On how many crops the top classes agree, and of how many."""
    classifier, photos = CLASSIFIERS[name], photographs(folder)
    ours, theirs = logits(
        classifier.load(name),
        crops(photos, CALIBRATION_CROPS, classifier.pixels, test=False),
        crops(photos, count, classifier.pixels, test=True),
    )
    return int((ours.argmax(1) == theirs.argmax(1)).sum()), count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("photos", type=Path, help="a folder of photographs")
    parser.add_argument("names", nargs="*", metavar="NAME", help=" or ".join(CLASSIFIERS))
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - CLASSIFIERS.keys():
        parser.error(f"{min(unknown)} is not one of {', '.join(CLASSIFIERS)}")
    progress.enable()
    for name in arguments.names or CLASSIFIERS:
        agreed, count = agreement(name, arguments.photos)
        print(f"{name}: the top class agrees on {agreed} of {count} crops")


if __name__ == "__main__":
    main()
