"""Rounding weights, against llama.cpp's formats as the `gguf` package rounds to them."""

from dataclasses import replace

import numpy as np
import pytest
from gguf import GGMLQuantizationType, quants

from tests.helpers.llama import forward, seeded
from tests.helpers.llama_files import TEXT, tensors, tokenizer, write_folder, write_gguf
from tilewright.errors import InputError, ModelError
from tilewright.llm import huggingface, rounding
from tilewright.llm.calibration import Reading, passages
from tilewright.llm.checkpoint import MATRICES, Stored
from tilewright.llm.quantise import quantise
from tilewright.llm.weights import prepare

MODEL = seeded(3, biases=True, context=48)
Q4_0 = GGMLQuantizationType.Q4_0


@pytest.fixture
def checkpoint(tmp_path):
    return huggingface.read(write_folder(tmp_path, MODEL))


def test_eight_bits_are_within_half_a_step():
    weights = np.random.default_rng(0).normal(0, 1, (9, 96)).astype(np.float32)
    weights[0] = 0
    error = np.abs(rounding.to_eight_bits(weights).floats() - weights).reshape(9, 3, 32)
    assert (error.max(-1) <= np.abs(weights).reshape(9, 3, 32).max(-1) / 253).all()


def test_four_bits_lose_far_less_than_q4_0_on_inputs_not_seen():
    rng = np.random.default_rng(0)
    mixing = rng.normal(0, 1, (128, 128)) * 0.93 ** np.arange(128)[:, None]
    seen, unseen = (rng.normal(0, 1, (2, 600, 128)) @ mixing).astype(np.float32)
    weights = rng.normal(0, 1, (50, 128)).astype(np.float32)
    weights[0] = seen[:, 5] = unseen[:, 5] = 0
    found = rounding.to_four_bits(weights, seen.T @ seen)
    assert (found.values.min(), found.values.max()) == (-8, 7)
    np.testing.assert_array_equal(found.scales, found.scales.astype(np.float16))
    plain = quants.dequantize(quants.quantize(weights, Q4_0), Q4_0)
    ours, theirs = (np.std(unseen @ (each - weights).T) for each in (found.floats(), plain))
    assert ours < 0.6 * theirs


def test_the_reading_is_the_models_forward_pass(checkpoint):
    reading, traces = Reading(checkpoint), []
    for passage in passages(checkpoint.vocabulary):
        traces.append({})
        forward(MODEL, passage[:48], traces[-1])
    for number in range(2):
        prefix = f"layers.{number}."
        names = (name for name in checkpoint.tensors if name.startswith(prefix))
        found = reading.through({n.removeprefix(prefix): checkpoint.floats(n) for n in names})
    gated, x = (np.vstack([each[1][name] for each in traces]) for name in ("gated", "x"))
    gated /= np.sqrt(np.mean(x * x, 1, keepdims=True))
    np.testing.assert_allclose(found["down"], gated.T @ gated, atol=0.05, rtol=1e-3)


def test_a_model_of_four_bits_beats_its_q4_0(checkpoint, tmp_path):
    kinds = {"token_embd.weight": "Q8_0"}
    peer = write_gguf(tmp_path / "m.gguf", MODEL.architecture, tensors(MODEL), "Q4_0", kinds=kinds)
    ids = tokenizer().encode(TEXT[300:500]).ids[:48]
    ours, theirs = (
        np.std(forward(each, ids) - forward(MODEL, ids))
        for each in (quantise(checkpoint, 4), prepare(peer).llama)
    )
    assert ours < 0.9 * theirs


def test_bits_are_chosen_by_layer(checkpoint):
    model = quantise(checkpoint, {"*": 4, "layers.*.key": 8, "layers.1.[du]*": 8})
    found = [[getattr(layer, part).bits for part in MATRICES] for layer in model.layers]
    assert found == [[4, 8, 4, 4, 4, 4, 4], [4, 8, 4, 4, 4, 8, 8]]
    assert (model.head.bits, model.embedding.bits) == (4, 8)
    with pytest.raises(InputError, match=r"no matrix is named like 'layers\.2\.\*'"):
        quantise(checkpoint, {"layers.2.*": 4})
    with pytest.raises(InputError, match="cannot have 5 bits"):
        quantise(checkpoint, 5)


def test_a_model_too_large_is_refused_before_it_is_read(checkpoint):
    huge = checkpoint.tensors | {"layers.0.up": Stored((1 << 17, 1 << 15), read=None)}
    with pytest.raises(ModelError, match=r"would take 4\.3 GiB.*use 4 bits"):
        quantise(replace(checkpoint, tensors=huge))
