"""Operators that PyTorch's exporter refuses, or writes with shapes that depend on the data."""

from collections.abc import Sequence
from typing import Any

import torch

_aten = torch.ops.aten


def _masked_fill(
    x: torch.Tensor, indices: Sequence[Any], values: torch.Tensor, accumulate: bool = False
) -> Any:
    """For `x[:, mask] = number`, the exporter would list the places where the mask is true."""
    given = [(axis, each) for axis, each in enumerate(indices) if each is not None]
    if accumulate or len(given) != 1 or given[0][1].dtype != torch.bool or values.numel() != 1:
        return NotImplemented
    axis, mask = given[0]
    mask = mask.reshape(*mask.shape, *[1] * (x.ndim - mask.ndim - axis))
    return torch.where(mask, values.reshape(()).to(x.dtype), x)


def _distances(x: torch.Tensor, y: torch.Tensor, p: float = 2, compute_mode: Any = None) -> Any:
    return torch.linalg.vector_norm(x[..., None, :] - y[..., None, :, :], p, -1)


_TABLE = {_aten.index_put.default: _masked_fill, _aten.cdist.default: _distances}


def decomposed(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    """It takes a trace of the whole program, so it is done only where there is need."""
    targets = {node.target for node in program.graph.nodes}
    is_needed = not targets.isdisjoint({*_TABLE, _aten.index_put_.default})
    return program.run_decompositions(dict(_TABLE)) if is_needed else program
