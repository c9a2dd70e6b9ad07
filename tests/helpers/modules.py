"""Small PyTorch modules, and comparing with what PyTorch itself gives."""

import torch
from torch import nn


def cnn():
    """It gives other answers in training mode."""
    net = nn.Sequential(
        *(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.Dropout(0.5)),
        *(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(72, 10)),
    )
    net[1].running_mean.normal_()
    return net


def assert_near(ours, theirs, error=0.05):
    assert (type(ours), ours.dtype, ours.shape) == (torch.Tensor, theirs.dtype, theirs.shape)
    assert (ours.float() - theirs.float()).norm() <= error * theirs.float().norm()
