"""Checking a .pt2 file's graph, because PyTorch runs some of its text as Python.

Sizes go through `eval`, names into generated source, and operators are looked up as attributes.
So each string must have the form that its key calls for, or is dropped.
"""

import ast
import re
from typing import Any

from tilewright.errors import ModelError

INSTEAD = (
    "If you trust the file, load it yourself and pass the program in Python: "
    "tilewright.compile(torch.export.load(path), calibration=samples)"
)
MAX_SIZE_CHARACTERS = 10_000

_OPERATOR = (
    r"torch\.ops\.(?!aten\.(from_file|save|_print)\b|higher_order\.print\b)\w+\.\w+(\.\w+)?"
    r"|torch\.sym_[a-z]+|math\.(ceil|floor|trunc)"
    r"|_operator\.(getitem|add|sub|mul|floordiv|truediv|mod|neg|pos|pow|and_|or_|eq|ne|[lg][et])"
)
_PATH = r"[\w.:/ -]*"
_FORMS = {
    **dict.fromkeys(("target", "as_operator"), _OPERATOR),
    **dict.fromkeys(("parameter_name", "buffer_name", "tensor_constant_name", "fqn"), _PATH),
    # The first two are quoted in source. The others are replaced, or only shown.
    **dict.fromkeys(("as_string", "as_strings", "in_spec", "out_spec", "nn_module_stack"), ".*"),
    **dict.fromkeys(("as_float", "as_floats"), r"-?Infinity|NaN"),
}
_DROPPED = "guards_code", "torch_version", "treespec_namedtuple_fields"
_FUNCTIONS = frozenset(
    """Symbol Integer Rational Float Add Mul Max Min Mod PythonMod FloorDiv CeilDiv CleanDiv
    IntTrueDiv FloatTrueDiv ToFloat TruncToInt FloorToInt CeilToInt RoundToInt And Or Not Equality
    Unequality LessThan GreaterThan StrictLessThan StrictGreaterThan""".split()  # noqa: SIM905
)


def vetted(value: Any, key: str = "") -> Any:
    """The JSON of a graph with nothing in it that could run, and with its tensors on the CPU."""
    if key in ("device", "as_device"):
        return {"type": "cpu", "index": None}
    if isinstance(value, list):
        return [vetted(each, key) for each in value]
    if isinstance(value, dict):
        kept = value.keys() & {"nn_module_stack"} if key == "metadata" else value.keys() - _DROPPED
        return {vetted(name): vetted(each, name) for name, each in value.items() if name in kept}
    if isinstance(value, str) and not _is_harmless(value, key):
        raise ModelError(
            f"its graph holds {value!r:.80}, which PyTorch might run as code. {INSTEAD}"
        )
    return value


def _is_harmless(text: str, key: str) -> bool:
    if key == "expr_str":
        return len(text) <= MAX_SIZE_CHARACTERS and _is_size(ast.parse(text, mode="eval").body)
    return re.fullmatch(_FORMS.get(key, r"\w*"), text, re.DOTALL) is not None


def _is_size(node: ast.expr) -> bool:
    """Whether it is arithmetic on symbols, as SymPy writes it."""
    match node:
        case ast.Constant(int() | float()) | ast.Name("true" | "false"):
            return True
        case ast.UnaryOp(ast.USub(), operand):
            return _is_size(operand)
        case ast.Call(ast.Name("Symbol" | "Float"), [ast.Constant(str(text))], keywords):
            # Any other function would evaluate a string.
            plain = re.fullmatch(r"[\w.+-]+", text) is not None
            return plain and all(_is_size(each.value) for each in keywords)
        case ast.Call(ast.Name("Pow"), [base, exponent], []):
            # A tower of powers would take for ever to work out.
            small = re.fullmatch(r"Integer\(-?\d\)", ast.unparse(exponent)) is not None
            return small and "Pow" not in ast.unparse(base) and _is_size(base)
        case ast.Call(ast.Name(name), arguments, []):
            return name in _FUNCTIONS and all(map(_is_size, arguments))
    return False
