"""Exporting a module for the inputs that its calibration data has."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tilewright.errors import InputError, ModelError
from tilewright.frontend.cut import Cut
from tilewright.frontend.data.folders import read_folder
from tilewright.frontend.data.given import Given, unpacked
from tilewright.frontend.data.pixels import Scaling
from tilewright.frontend.formats import InMemory
from tilewright.frontend.pytorch import samples, trees
from tilewright.frontend.pytorch.axes import Axes
from tilewright.frontend.pytorch.calls import Call, Forward
from tilewright.frontend.pytorch.convention import ModuleConvention, is_near
from tilewright.frontend.pytorch.export import WRAPPED, attempting, to_onnx
from tilewright.frontend.pytorch.trees import Tensors
from tilewright.frontend.quantise.samples import Tracer
from tilewright.ops.ir import Array, Graph, NamedShapes, Tensor
from tilewright.ops.validate import blaming
from tilewright.support import progress

_STATIC = (
    "torch.export needs code whose branches, loops and shapes do not depend on the values of "
    "tensors. Rewrite that part, as with torch.where, or compile the submodule before it."
)
_PLAIN = type(None), bool, int, float, str


@dataclass(frozen=True)
class Captured:
    source: InMemory
    convention: ModuleConvention
    _data: samples.Calibration
    _cut: Cut

    def arrays(self, graph: Graph) -> dict[str, Array]:
        """The calibration data for `graph`, which was read from `source`."""
        if not self._cut:
            self._check(graph)
        return {tensor.name: self._data.arrays[tensor.name] for tensor in graph.inputs}

    def _check(self, graph: Graph) -> None:
        """The quantiser is judged against `graph`, so that must give the module's own answer."""
        example, expected = self._data.example, trees.tensors(self._data.result).values()
        traced = Tracer(graph).run([trees.to_array(each) for each in example.values()])
        found = {tensor: value for tensor, value in traced if tensor in graph.outputs}
        for tensor, theirs in zip(graph.outputs, expected, strict=True):
            ours = torch.from_numpy(np.array(found.get(tensor, tensor.data)))
            if not is_near(ours, theirs, roundings=16):
                progress.warn(
                    f"{self.source}, once exported, gives another {tensor.name!r} than in PyTorch, "
                    "before any quantising; look for code in it that is random or keeps state"
                )


def capture(
    model: Any,
    calibration: Any,
    scaling: Scaling | None,
    input_shapes: NamedShapes | None,
    axes: Mapping[str, Sequence[int]],
    cut: Cut,
) -> Captured:
    """`model` is a module or an exported program, and is left as it was."""
    module, rows = _unwrapped(model)
    name = type(module).__name__ if rows is None else "the exported program"
    if calibration is None:
        raise InputError(
            f"to export and quantise {name}, pass calibration=: a tensor of sample inputs, "
            "a DataLoader, or a dict of named inputs"
        )
    shapes = (opened := Axes(axes, input_shapes)).largest
    if isinstance(calibration, str | PathLike):
        calibration = _from_file(Path(calibration), scaling, shapes)
    rows = next((int(shape[0]) for shape in shapes if len(shape)), rows or 1)
    with blaming(name), _evaluating(module):
        _check_weights(module)
        forward = Forward(module.forward)
        data = samples.read(
            calibration, forward, partial(_run, module), max(rows, 1), opened.fitted
        )
        outputs = list(trees.tensors(data.result))
        if not outputs:
            raise ModelError("it returns no tensor, alone or in a tuple, list, dict or dataclass")
        with attempting("export it", _STATIC), redirect_stderr(io.StringIO()):
            example = tuple(_suited(module, data.example))
            program = torch.export.export(
                _Flat(module, data.call), example, dynamic_shapes=opened.dynamic(data.example)
            )
        content = to_onnx(program, list(data.example), outputs)
    result = None if cut.outputs else _returnable(data.result)
    convention = ModuleConvention(
        forward, data.call, data.example, result, data.joins, cut.constants
    )
    return Captured(InMemory(name, content), convention, data, cut)


def _from_file(path: Path, scaling: Scaling | None, shapes: Sequence[Sequence[int]]) -> Any:
    if path.is_dir():
        if len(shapes) != 1:
            raise InputError(
                f"{path} is a folder of pictures, and a module does not say what size it takes; "
                "give that, as in input_shapes=[(1, 3, 224, 224)]"
            )
        return read_folder(path, Tensor("input", tuple(shapes[0]), np.dtype(np.float32)), scaling)
    parts = unpacked([Given(None, path)], None)
    if parts[0].name is None:
        return tuple(each.array() for each in parts)
    return {each.name: each.array() for each in parts}


def _unwrapped(model: Any) -> tuple[torch.nn.Module, int | None]:
    """The module, and an exported program's batch size."""
    if isinstance(model, torch.export.ExportedProgram):
        inputs = model.graph_signature.user_inputs
        given = [node.meta["val"] for node in model.graph.nodes if node.name in inputs]
        firsts = (size for each in trees.tensors(given).values() for size in each.shape[:1])
        return model.module(), next((size for size in firsts if isinstance(size, int)), 1)
    if isinstance(model, torch.jit.ScriptModule):
        raise ModelError("PyTorch cannot export TorchScript; pass the module that it was made from")
    if isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    # What `torch.compile` returns has its own `forward`, which hides the signature.
    inner = model._modules.get("_orig_mod")
    return (model, None) if inner is None else _unwrapped(inner)


def _check_weights(module: torch.nn.Module) -> None:
    for name, each in (*module.named_parameters(), *module.named_buffers()):
        if each.is_meta:
            raise ModelError(f"{name!r} is on the device 'meta', so it has no values; load them")


@contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    """Meanwhile it is in evaluation mode, and attention takes the path that is exported."""
    modes = {each: each.training for each in module.modules()}
    was_fast = torch.backends.mha.get_fastpath_enabled()
    # An exported program has its mode built in, and refuses to change it.
    is_training = any(modes.values()) and not isinstance(module, torch.fx.GraphModule)
    try:
        torch.backends.mha.set_fastpath_enabled(False)
        if is_training:
            module.eval()
        for each in modes:
            each.training = False
        with torch.no_grad():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fast)
        if is_training:
            module.train(modes[module])
        for each, mode in modes.items():
            each.training = mode


def _suited(module: torch.nn.Module, inputs: Tensors) -> Iterator[torch.Tensor]:
    """Copies, which it may change, on its device and with real numbers in its precision."""
    weights = [each for each in module.parameters() if each.is_floating_point()]
    types = [each.dtype for each in weights] or [torch.float32]
    for each in inputs.values():
        dtype = types[0] if each.is_floating_point() and each.dtype not in types else each.dtype
        device = weights[0].device if weights else each.device
        yield each.detach().to(device, dtype, copy=True, memory_format=torch.contiguous_format)


def _run(module: torch.nn.Module, call: Call, inputs: Tensors) -> Any:
    """With copies of its buffers, so that the trial leaves no trace in them."""
    buffers = {
        name: each.clone()
        for name, each in module.named_buffers()
        if not torch.nn.parameter.is_lazy(each)
    }
    return call.filled(list(_suited(module, inputs))).apply(
        lambda *args, **kwargs: torch.func.functional_call(module, buffers, args, kwargs)
    )


def _returnable(result: Any) -> Any:
    """With None for each object that may hide tensors, such as a cache."""
    leaves = trees.leaves(result).items()
    lost = {n: v for n, v in leaves if not (trees.is_tensor(v) or isinstance(v, _PLAIN))}
    for name, value in lost.items():
        progress.warn(f"the module returns a {type(value).__name__} as {name!r}, which is left out")
    return trees.mapped(lambda name, leaf: None if name in lost else leaf, result)


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """Takes and returns plain tuples of tensors, which the exporter keeps in order."""

    def __init__(self, module: torch.nn.Module, call: Call) -> None:
        super().__init__()
        self.add_module(WRAPPED, module)
        self._run = lambda tensors: call.filled(tensors).apply(module)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(trees.tensors(self._run(tensors)).values())
