"""GGUF files, against the `gguf` package's own arithmetic."""

import numpy as np
import pytest
from gguf import GGMLQuantizationType, quants

from tests.helpers.llama import seeded
from tests.helpers.llama_files import TEXT, tensors, tokenizer, write_gguf
from tilewright.errors import ModelError
from tilewright.llm import gguf_file
from tilewright.llm.quantise import quantise
from tilewright.llm.weights import prepare

MODEL = seeded(layers=1, biases=True, tied=False)
WEIGHTS = tensors(MODEL)


@pytest.fixture
def write(tmp_path):
    def written(*kind, weights=WEIGHTS, **how):
        return write_gguf(tmp_path / "m.gguf", MODEL.architecture, weights, *kind, **how)

    return written


def through(kind, weights):
    kind = GGMLQuantizationType[kind]
    return quants.dequantize(quants.quantize(weights, kind), kind)


@pytest.mark.parametrize(("kind", "family"), [("Q4_0", "llama"), ("Q8_0", "qwen2")])
def test_blocks_are_used_as_they_are(write, kind, family):
    found = prepare(write(kind, family=family))
    assert {found.llama.head.bits, found.llama.layers[0].key.bits} == {int(kind[1])}
    ours = tensors(found.llama)
    assert ours.keys() == WEIGHTS.keys()
    for name, weights in WEIGHTS.items():
        np.testing.assert_array_equal(
            ours[name], through(kind, weights) if weights.ndim > 1 else weights
        )
    np.testing.assert_allclose(found.llama.architecture.frequencies, MODEL.architecture.frequencies)
    assert found.vocabulary.encode(TEXT) == tokenizer().encode(TEXT).ids


def test_other_types_become_eight_bits(write):
    kinds = {"blk.0.attn_q.weight": "Q5_1", "blk.0.ffn_down.weight": "BF16"}
    checkpoint = gguf_file.read(write("Q4_0", kinds=kinds))
    (layer,), (source,) = quantise(checkpoint).layers, MODEL.layers
    assert (layer.query.bits, layer.down.bits, layer.key.bits) == (8, 8, 4)
    expected = through("Q5_1", source.query.floats())
    assert np.std(layer.query.floats() - expected) < 0.01 * expected.std()
    (narrow,) = quantise(checkpoint, 4).layers
    assert narrow.query.bits == narrow.down.bits == 4
    np.testing.assert_array_equal(narrow.key.floats(), through("Q4_0", source.key.floats()))


def test_rotary_scaling(write):
    plain, slowed = np.array(MODEL.architecture.frequencies), np.arange(1, 9, dtype=np.float32)
    found = gguf_file.read(write(weights=WEIGHTS | {"rope_freqs.weight": slowed}))
    np.testing.assert_allclose(found.architecture.frequencies, plain / slowed)
    linear = {"llama.rope.scaling.type": "linear", "llama.rope.scaling.factor": 4.0}
    found = gguf_file.read(write(metadata=linear))
    np.testing.assert_allclose(found.architecture.frequencies, plain / 4)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"family": "gemma"}, "architecture is 'gemma'"),
        ({"metadata": {"split.count": 3}}, "one part of several"),
        ({"metadata": {"llama.rope.dimension_count": 8}}, "only part of each head"),
        ({"metadata": {"tokenizer.ggml.pre": "tekken"}}, "splits text as 'tekken'"),
        ({"metadata": {"tokenizer.ggml.model": "bert"}}, "its tokenizer is 'bert'"),
    ],
)
def test_what_cannot_run_is_named(write, how, message):
    with pytest.raises(ModelError, match=message):
        prepare(write(**how))


def test_damage_is_refused_at_once(write):
    path = write()
    whole = path.read_bytes()
    count = whole.index(b"token_type") + len("token_type") + 8
    endless = whole[:count] + b"\xff" * 7 + whole[count + 7 :]
    for content in whole[:10], whole[:3000], whole[:-100], endless:
        path.write_bytes(content)
        with pytest.raises(ModelError, match=r"m\.gguf is damaged or incomplete"):
            prepare(path)
    path.write_text("version 1 of a pointer to a large file")
    with pytest.raises(ModelError, match="it is not GGUF"):
        prepare(path)
