"""From an exported program to the bytes of an ONNX model that computes in float32."""

import ast
import logging
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, NameFixPass

from tilewright.errors import ModelError, TilewrightError
from tilewright.frontend.pytorch.decompositions import decomposed
from tilewright.ops import limits
from tilewright.ops.edit import Names

OPSET = 20
"""The first with Gelu."""

WRAPPED = "_wrapped"
"""The attribute under which a wrapper holds the user's module."""

_FOLDED_INTO = "Conv", "ConvTranspose", "Gemm"
_OTHER_FLOATS = ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.DOUBLE
_SCOPES = "pkg.torch.onnx.name_scopes"
_LIBRARIES = Path(torch.__file__).parent, Path(__file__).parents[2]


@contextmanager
def attempting(what: str, advice: str) -> Iterator[None]:
    """Run PyTorch's code without its chatter, and turn whatever it raises into one message."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except (TilewrightError, MemoryError):
        raise
    except Exception as error:
        raise ModelError(f"PyTorch cannot {what}: {cause(error)}\n{advice}") from error
    finally:
        logging.disable(level)


def cause(error: BaseException) -> str:
    """The first line of what began it, and the line of the user's own code where that was."""
    while error.__cause__:
        error = error.__cause__
    frames = [
        f" (at {frame.filename}:{frame.lineno})"
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.name == "forward"
        and not any(map(Path(frame.filename).is_relative_to, _LIBRARIES))
        and frame.line
    ]
    first = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first:.300}{''.join(frames[-1:])}"


def to_onnx(
    program: torch.export.ExportedProgram, inputs: Sequence[str], outputs: Sequence[str]
) -> bytes:
    """`inputs` and `outputs` name its tensors. An output that is the only one has no name yet."""
    stored = sum(each.numel() for each in program.state_dict.values()) * 4
    if stored >= limits.FILE_BYTES:
        raise ModelError(
            f"its weights have {stored} bytes in float32; the limit is {limits.FILE_BYTES}"
        )
    with attempting("write it as ONNX", "Replace that operator, or compile the part before it."):
        exported = torch.onnx.export(
            decomposed(program), opset_version=OPSET, optimize=False, verbose=False
        )
        signature = exported.exported_program.graph_signature
        if changed := [
            *signature.buffers_to_mutate.values(),
            *signature.parameters_to_mutate.values(),
        ]:
            raise ModelError(
                f"it changes its own {_own(changed[0])!r} as it runs. Export it after "
                "model.eval(), and pass any state as an input and an output"
            )
        # The optimiser folds batch norms and other constants in the type that they have.
        _widen(exported.model)
        exported.optimize()
        _name(exported.model, inputs, outputs)
        ClearMetadataAndDocStringPass()(exported.model)
        return bytes(exported.model_proto.SerializeToString())


def _widen(model: ir.Model) -> None:
    """Make float32 of every other type of real number."""

    def widened(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if tensor.dtype not in _OTHER_FLOATS:
            return tensor
        return ir.Tensor(tensor.numpy().astype(np.float32), name=tensor.name)

    for graph in (*model.graphs(), *(function.graph for function in model.functions.values())):
        results = (value for node in graph for value in node.outputs)
        for value in (*graph.inputs, *graph.initializers.values(), *results):
            if value.const_value is not None:
                value.const_value = widened(value.const_value)
            if value.dtype in _OTHER_FLOATS:
                value.dtype = ir.DataType.FLOAT
        for node in graph:
            for name, attribute in list(node.attributes.items()):
                if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                    node.attributes[name] = ir.AttrTensor(name, widened(attribute.value))
                elif name in ("to", "dtype") and attribute.value in _OTHER_FLOATS:
                    node.attributes[name] = ir.AttrInt64(name, ir.DataType.FLOAT)


def _name(model: ir.Model, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """A layer takes the path of its submodule, which is how users know it."""
    graph, layers, edges = model.graph, Names(()), Names(inputs)
    for node in graph:
        node.name = layers.fresh(f"{_submodule(node)}/{node.op_type}".removeprefix("/"))
        for value in node.outputs:
            value.name = edges.fresh(f"{node.name}:{value.index()}")
    for value, name in zip(graph.inputs, inputs, strict=True):
        value.name = name
    for value, name in zip(graph.outputs, outputs, strict=True):
        # By position, or under a name that an input has.
        plain = name[:1].isalpha() and name not in inputs
        value.name = name if plain else f"output.{name}".removesuffix(".")
    NameFixPass()(model)


def _submodule(node: ir.Node) -> str:
    scopes = ast.literal_eval(node.metadata_props.get(_SCOPES, "[]"))
    path = "".join(scopes[-2:-1])
    # With a batch norm folded in, it has that one's scope.
    if node.op_type in _FOLDED_INTO and node.inputs[1].name.endswith(".weight"):
        path = node.inputs[1].name.removesuffix(".weight")
    return _own(path)


def _own(path: str) -> str:
    """As the user's module has it."""
    return path.removeprefix(WRAPPED).removeprefix(".")
