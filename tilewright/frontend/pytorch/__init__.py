"""PyTorch modules and .pt2 files, by way of PyTorch's own exporter and the ONNX importer.

Only the submodules import PyTorch.
"""

import sys
from importlib.util import find_spec

from tilewright.errors import ToolError


def is_module(model: object) -> bool:
    """Whoever holds a module, or an exported program, has imported PyTorch already."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module | torch.export.ExportedProgram)


def require_extra() -> None:
    if missing := [name for name in ("torch", "onnxscript") if find_spec(name) is None]:
        raise ToolError(
            f"a PyTorch model needs {' and '.join(missing)}; run: pip install 'tilewright[torch]'"
        )
