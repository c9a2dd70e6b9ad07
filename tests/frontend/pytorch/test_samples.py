"""The forms that calibration data takes. Nothing is exported here."""

import itertools
from collections import UserDict

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from tilewright.errors import InputError, TilewrightWarning
from tilewright.frontend.pytorch import samples
from tilewright.frontend.pytorch.calls import Forward

X, M = torch.randn(2, 6, 3, 4, 4, generator=torch.Generator().manual_seed(0))
Y = torch.arange(6)
LABELLED = TensorDataset(X, Y)


def one(x):
    return nn.functional.conv2d(x, torch.ones(2, 3, 3, 3)).view(len(x), 8)


def two(x, mask):
    return one(x * mask)


def optional(x=None, mask=None, labels=None, **more):
    return one(x if mask is None else x * mask.view_as(x))


def of_dict(batch):
    return two(batch["x"], batch["mask"])


def of_list(xs):
    return two(*xs)


def read(function, given):
    def run(call, tensors):
        return call.filled(list(tensors.values())).apply(function)

    return samples.read(given, Forward(function), run, rows=1, fit=dict)


def records(**columns):
    return [dict(zip(columns, row)) for row in zip(*columns.values())]


ALONE, BOTH = {"x": X}, {"x": X, "mask": M}
FORMS = {
    "tensor": (one, X, ALONE),
    "array": (one, X.numpy(), ALONE),
    "one for each input": (one, [X], ALONE),
    "batches in a list": (one, list(X.split(4)), ALONE),
    "batches in a tuple": (one, X.split(1), ALONE),
    "generator": (one, (each for each in X.split(4)), ALONE),
    "samples without a batch axis": (one, list(X), ALONE),
    "samples with a batch axis": (one, X[:, None], ALONE),
    "with labels": (one, (X, Y), ALONE),
    "data set": (one, LABELLED, ALONE),
    "loader": (one, DataLoader(LABELLED, 4), ALONE),
    "loader with maps for labels": (one, DataLoader(TensorDataset(X, M), 4), ALONE),
    "loader with other keys": (one, DataLoader(records(image=X, label=Y), 4), ALONE),
    "tuple": (two, (X, M), BOTH),
    "list": (two, [X, M], BOTH),
    "dict": (two, UserDict(mask=M, x=X), BOTH),
    "dicts": (two, records(mask=M.split(4), x=X.split(4)), BOTH),
    "dicts of samples": (two, records(mask=M, x=X), BOTH),
    "loader of two": (two, DataLoader(TensorDataset(X, M, Y), 4), BOTH),
    "loader of pairs": (two, DataLoader(list(zip(zip(X, M), Y)), 4), BOTH),
    "loader of dicts": (two, DataLoader(list(zip(records(x=X, mask=M), Y)), 4), BOTH),
    "optional, with labels": (optional, DataLoader(LABELLED, 4), ALONE),
    "optional, both": (optional, DataLoader(TensorDataset(X, M, Y), 4), BOTH),
    "optional, with labels in their place": (optional, (X, M, Y), BOTH),
    "optional, with labels in another's": (optional, (X, Y), ALONE),
    "optional, by name": (optional, {"labels": Y, **BOTH}, BOTH),
    "a dict as the argument": (of_dict, BOTH, {"batch.x": X, "batch.mask": M}),
    "a list as the argument": (of_list, [[X, M]], {"xs.0": X, "xs.1": M}),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_samples(form):
    function, given, expected = FORMS[form]
    found = read(function, given)
    assert list(found.arrays) == list(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(found.arrays[name], values.numpy(), strict=True)
        assert found.example[name].shape == (1, 3, 4, 4)


def test_a_module_that_mixes_its_batch_takes_whole_batches():
    found = read(lambda x: x - x.mean(0), DataLoader(torch.cat([X, M[:1]]), 3))
    assert found.joins is None
    np.testing.assert_array_equal(found.arrays["x"], X.view(2, 3, 3, 4, 4))


def test_repeated_samples_do_not_hide_that_a_module_mixes_its_batch():
    assert read(lambda x: x - x.mean(0), X.repeat_interleave(3, 0)).joins is None


def test_a_total_over_the_batch_is_never_one_samples():
    """One sample cannot show that it is a total."""
    (join,) = read(lambda x: x.mean(), X[:1]).joins
    with pytest.raises(InputError, match="sums up its whole batch"):
        join([each.mean() for each in X])


def test_an_endless_series_ends():
    with pytest.warns(TilewrightWarning, match="only the first 1024 samples"):
        assert len(read(one, itertools.repeat(X)).arrays["x"]) == 1024


def test_a_key_that_is_no_argument_is_named():
    with pytest.warns(TilewrightWarning, match="does not take the calibration data's 'maks'"):
        assert list(read(lambda x, mask=None: x, {"x": X, "maks": M}).arrays) == ["x"]


@pytest.mark.parametrize(
    "function, given, message",
    [
        (one, [], "is empty"),
        (one, ["a.png"], "starts with 'a.png', which holds no tensor"),
        (one, X[:, :2], r"x: float32\[6, 2, 4, 4\] gives RuntimeError"),
        (two, {"a": X, "b": M}, r"it takes \(x, mask\), and a batch has a, b"),
        (two, [BOTH, ALONE], "batch 1 is unlike the first"),
        (lambda x: x, [X, X[..., :3]], r"two shapes: .*\[6, 3, 4, 3\].*pad or resize"),
    ],
)
def test_data_that_does_not_suit(function, given, message):
    with pytest.raises(InputError, match=message):
        read(function, given)
