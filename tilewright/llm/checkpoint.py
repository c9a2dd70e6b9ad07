"""A model as its files hold it, checked, and read one tensor at a time."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike

import numpy as np

from tilewright.errors import ModelError
from tilewright.llm.llama import BLOCK, Architecture, Floats, Matrix
from tilewright.llm.vocabulary import Vocabulary

MATRICES = "query", "key", "value", "output", "gate", "up", "down"
NORMS = "attention_norm", "mlp_norm"
MOST = {
    **dict.fromkeys(("layers", "heads", "kv_heads", "head_size"), 1 << 10),
    **dict.fromkeys(("width", "hidden"), 1 << 17),
    "vocabulary": 1 << 20,
    "context": 1 << 30,
}


@dataclass(frozen=True)
class Stored:
    """A tensor of a file."""

    shape: tuple[int, ...]
    read: Callable[[], Floats | Matrix]
    bits: int | None = None
    """Where the file holds it in blocks like ours, so that it reads as a Matrix."""


@dataclass(frozen=True)
class Checkpoint:
    """Tensors are named as a Llama's fields are: `norm`, `layers.0.key`, `layers.0.key.bias`."""

    architecture: Architecture
    vocabulary: Vocabulary
    tensors: Mapping[str, Stored]
    """Without `head`, where that is the embedding."""

    def read(self, name: str) -> Floats | Matrix:
        tensor = self.tensors[name].read()
        if not np.isfinite(tensor.scales if isinstance(tensor, Matrix) else tensor).all():
            raise ModelError(f"the model's {name} holds NaN or infinity; get the model again")
        return tensor

    def floats(self, name: str) -> Floats:
        tensor = self.read(name)
        return tensor.floats() if isinstance(tensor, Matrix) else tensor


def check_sizes(sizes: Mapping[str, int]) -> None:
    """Before anything is made in those sizes."""
    for name, size in sizes.items():
        if type(size) is not int or not 1 <= size <= MOST[name]:
            raise ValueError(f"{name} is {size!r:.40}, not a whole number from 1 to {MOST[name]:,}")
    if sizes["heads"] % sizes["kv_heads"] or sizes["head_size"] % 2:
        raise ValueError(
            "it has {heads} heads of {head_size} for {kv_heads} of keys".format_map(sizes)
        )


def assemble(
    architecture: Architecture,
    vocabulary: Vocabulary,
    found: Mapping[str, Stored],
    names: Mapping[str, str],
) -> Checkpoint:
    """`names` gives the format's name for each part, with `{}` for a layer's number."""
    numbers = architecture.epsilon, architecture.rotary_gain, *architecture.frequencies
    if not all(math.isfinite(each) and each >= 0 for each in numbers):
        raise ValueError("its epsilon or its rotary settings are negative, or not finite")
    if vocabulary.size > architecture.vocabulary:
        raise ModelError(
            f"its tokenizer has {vocabulary.size:,} tokens, but its embedding only "
            f"{architecture.vocabulary:,}; use the tokenizer that belongs to it"
        )
    left, tensors = dict(found), {}
    for ours, theirs, shape in _expected(architecture, names):
        if theirs not in left:
            if ours == "head" or ours.endswith(".bias"):
                continue
            raise KeyError(theirs)
        tensors[ours] = stored = left.pop(theirs)
        if stored.shape != shape:
            raise ValueError(f"{theirs} has shape {list(stored.shape)}, not {list(shape)}")
        if len(shape) == 2 and shape[1] % BLOCK:
            raise ModelError(
                f"{theirs} has rows of {shape[1]}; use a model whose rows are multiples of {BLOCK}"
            )
    if left:
        raise ModelError(
            f"it has the tensor {min(left)!r:.80}, which no model of the Llama family has; "
            "use a plain model, with any adapter merged into it"
        )
    return Checkpoint(architecture, vocabulary, tensors)


def _expected(
    sizes: Architecture, names: Mapping[str, str]
) -> Iterator[tuple[str, str, tuple[int, ...]]]:
    width, hidden = sizes.width, sizes.hidden
    queries, keys = sizes.heads * sizes.head_size, sizes.kv_heads * sizes.head_size
    rows = queries, keys, keys, width, hidden, hidden, width
    depths = width, width, width, queries, width, width, hidden
    for part in ("embedding", "head"):
        yield part, f"{names[part]}.weight", (sizes.vocabulary, width)
    yield "norm", f"{names['norm']}.weight", (width,)
    for layer in range(sizes.layers):
        for part in NORMS:
            yield f"layers.{layer}.{part}", f"{names[part].format(layer)}.weight", (width,)
        for part, outputs, depth in zip(MATRICES, rows, depths, strict=True):
            ours, theirs = f"layers.{layer}.{part}", names[part].format(layer)
            yield ours, f"{theirs}.weight", (outputs, depth)
            yield f"{ours}.bias", f"{theirs}.bias", (outputs,)


def unknown_architecture(name: object, known: tuple[str, ...]) -> ModelError:
    return ModelError(
        f"its architecture is {name!r:.40}; use a model of the Llama family "
        f"({', '.join(known)}), such as HuggingFaceTB/SmolLM2-135M-Instruct"
    )


@contextmanager
def reading(source: str | PathLike[str]) -> Iterator[None]:
    """Whatever a damaged file makes its reader raise becomes a message that names the file."""
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{source}: {error}") from None
    except OSError as error:
        raise ModelError(f"cannot read {source}: {error.strerror or error}") from None
    except MemoryError:
        raise
    except Exception as error:  # `tokenizers` raises nothing narrower.
        cause = f"it lacks {error!s:.200}" if isinstance(error, KeyError) else f"{error!s:.200}"
        raise ModelError(f"{source} is damaged or incomplete ({cause}); get it again") from error
