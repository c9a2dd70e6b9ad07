"""Reading a model from a GGUF file."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType, GGUFReader, ReaderTensor, quants

from tilewright.errors import ModelError
from tilewright.llm import checkpoint, gguf_vocabulary
from tilewright.llm.checkpoint import Checkpoint, Stored, reading
from tilewright.llm.llama import Architecture, Floats, Matrix
from tilewright.llm.rotary import rotary

ARCHITECTURES = "llama", "qwen2"
NAMES = {
    "embedding": "token_embd",
    "attention_norm": "blk.{}.attn_norm",
    "query": "blk.{}.attn_q",
    "key": "blk.{}.attn_k",
    "value": "blk.{}.attn_v",
    "output": "blk.{}.attn_output",
    "mlp_norm": "blk.{}.ffn_norm",
    "gate": "blk.{}.ffn_gate",
    "up": "blk.{}.ffn_up",
    "down": "blk.{}.ffn_down",
    "norm": "output_norm",
    "head": "output",
}
MOST_FIELDS = 1 << 22
"""Of the metadata, where a string counts twice. The largest vocabularies take half of them."""


class _Reader(GGUFReader):
    """The library's reads nothing past a file's end, as often as a damaged count tells it to."""

    _fields = 0

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
        self._fields += 1
        if self._fields > MOST_FIELDS:
            raise ValueError(f"its metadata has over {MOST_FIELDS:,} fields")
        wanted = np.dtype(dtype).newbyteorder(override_order or self.byte_order)
        if offset + wanted.itemsize * int(count) > len(self.data):
            raise ValueError("it ends early")
        # This is also several times quicker than slices of a memmap.
        return np.frombuffer(self.data, wanted, int(count), offset)


def read(path: Path) -> Checkpoint:
    with reading(path):
        with path.open("rb") as start:
            if start.read(4) != b"GGUF":
                raise ModelError("it is not GGUF; give a .gguf file, or a model's folder or name")
        file = _Reader(path)
        if file.byte_order != "I":
            raise ModelError("it is for the other byte order; use gguf-convert-endian on it")
        metadata = {name: field.contents() for name, field in file.fields.items()}
        if metadata.get("split.count", 1) > 1:
            raise ModelError("it is one part of several; join them with llama-gguf-split --merge")
        family = metadata["general.architecture"]
        if family not in ARCHITECTURES:
            raise checkpoint.unknown_architecture(family, ARCHITECTURES)
        tensors = {tensor.name: tensor for tensor in file.tensors}
        own = {key.removeprefix(f"{family}."): value for key, value in metadata.items()}
        architecture = _architecture(own, int(tensors["token_embd.weight"].shape[-1]))
        if slowed := tensors.pop("rope_freqs.weight", None):  # Llama 3's scaling.
            frequencies = np.array(architecture.frequencies) / slowed.data
            architecture = replace(architecture, frequencies=tuple(frequencies.tolist()))
        found = {}
        for name, tensor in tensors.items():
            paired = family == "llama" and name.split(".")[-2:-1] in (["attn_q"], ["attn_k"])
            load = partial(_tensor, path, tensor, architecture.head_size if paired else None)
            found[name] = Stored(tuple(tensor.shape[::-1].tolist()), load, _bits(tensor))
        return checkpoint.assemble(architecture, gguf_vocabulary.read(metadata), found, NAMES)


def _architecture(own: Mapping[str, Any], vocabulary: int) -> Architecture:
    heads, context = own["attention.head_count"], own["context_length"]
    sizes = {
        "layers": own["block_count"],
        "width": own["embedding_length"],
        "hidden": own["feed_forward_length"],
        "heads": heads,
        "kv_heads": own.get("attention.head_count_kv", heads),
        "head_size": own.get("attention.key_length") or own["embedding_length"] // heads,
        "vocabulary": vocabulary,
        "context": min(context, own.get("attention.sliding_window") or context),
    }
    checkpoint.check_sizes(sizes)
    if own.get("rope.dimension_count", sizes["head_size"]) != sizes["head_size"]:
        raise ModelError("it rotates only part of each head; use a model of the Llama family")
    factor = own.get("rope.scaling.factor") or own.get("rope.scale_linear") or 1
    kind = own.get("rope.scaling.type", "linear")
    settings = {
        "rope_type": "default" if kind == "none" else kind,
        "rope_theta": own.get("rope.freq_base", 10000.0),
        "factor": factor,
        "original_max_position_embeddings": own.get(
            "rope.scaling.original_context_length", context
        ),
        "beta_fast": own.get("rope.scaling.yarn_beta_fast"),
        "beta_slow": own.get("rope.scaling.yarn_beta_slow"),
    }
    frequencies, gain = rotary(settings, sizes["head_size"])
    gain *= own.get("rope.scaling.attn_factor", 1)
    epsilon = float(own["attention.layer_norm_rms_epsilon"])
    return Architecture(**sizes, epsilon=epsilon, frequencies=frequencies, rotary_gain=gain)


def _bits(tensor: ReaderTensor) -> int | None:
    ours = {GGMLQuantizationType.Q4_0: 4, GGMLQuantizationType.Q8_0: 8}
    return ours.get(tensor.tensor_type) if len(tensor.shape) == 2 else None


def _tensor(path: Path, tensor: ReaderTensor, paired: int | None) -> Floats | Matrix:
    """`paired` is the size of a head whose rotary pairs are neighbours, not halves."""
    data, kind = tensor.data, tensor.tensor_type
    if paired:
        data = data.reshape(-1, paired // 2, 2, *data.shape[1:]).swapaxes(1, 2).reshape(data.shape)
    if bits := _bits(tensor):
        return _blocks(data, bits)
    try:
        return np.asarray(quants.dequantize(data, kind), np.float32)
    except NotImplementedError:
        raise ModelError(
            f"{path}: {tensor.name} is {kind.name}, which the gguf package cannot read; "
            "use the model's Q4_0 or Q8_0 file"
        ) from None


def _blocks(data: Any, bits: int) -> Matrix:
    """A block is a float16 scale and 32 numbers. In Q4_0 the low halves come first, all plus 8."""
    blocks = data.reshape(len(data), -1, 2 + 4 * bits)
    scales, numbers = blocks[..., :2].copy().view("<f2")[..., 0], blocks[..., 2:]
    if bits == 4:
        numbers = np.concatenate([numbers & 15, numbers >> 4], -1) - np.uint8(8)
    return Matrix(numbers.astype(np.int8).reshape(len(data), -1), scales.astype(np.float32), bits)
