"""Reading a .pt2 file without unpickling.

`torch.export.load` unpickles the example inputs, whatever else the archive holds. But its graph is
JSON, and plain tensors are raw bytes, so PyTorch's deserialiser is given those alone.
"""

import functools
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch._export.serde import schema, serialize
from torch.utils import _pytree as pytree

from tilewright.errors import ModelError
from tilewright.frontend.pytorch.export import attempting, to_onnx
from tilewright.frontend.pytorch.vetting import INSTEAD, vetted
from tilewright.ops import limits
from tilewright.support import progress

MAX_JSON_BYTES = 256 << 20

_AGAIN = "Save it again with torch.export.save, from the version of PyTorch that is installed here."


def read_archive(path: Path) -> bytes:
    """As an ONNX model. A command may read its model several times, but it is converted once."""
    status = path.stat()
    return _converted(path.resolve(), status.st_mtime_ns, status.st_size)


@functools.lru_cache(maxsize=1)
def _converted(path: Path, *_version: int) -> bytes:
    with progress.status("Converting from PyTorch"):
        with attempting("load it", _AGAIN), zipfile.ZipFile(path) as file:
            archive = _Archive(file)
            program = vetted(archive.json(f"models/{archive.model}.json"))
            outputs = _flatten_interface(program["graph_module"])
            loaded = serialize.ExportedProgramDeserializer().deserialize(
                serialize._dict_to_dataclass(schema.ExportedProgram, program),
                archive.tensors("weights"),
                archive.tensors("constants"),
            )
        specs = loaded.graph_signature.input_specs
        given = (each.arg for each in specs if each.kind.name == "USER_INPUT")
        inputs = [
            each.name
            for each in given
            if isinstance(each, torch.export.graph_signature.TensorArgument)
        ]
        return to_onnx(loaded, inputs, outputs)


class _Archive:
    def __init__(self, file: zipfile.ZipFile) -> None:
        self._file = file
        if sum(each.file_size for each in file.infolist()) > limits.FILE_BYTES:
            raise ModelError(f"it unpacks to more than the limit of {limits.FILE_BYTES} bytes")
        # All lies in one folder, which is named after the file as it was first saved.
        self._members = {each.filename.partition("/")[2]: each for each in file.infolist()}
        models = [Path(name).stem for name in self._members if Path(name).match("models/*.json")]
        if len(models) != 1:
            raise ModelError(
                f"it holds {len(models)} exported programs, as a package of AOTInductor's may; "
                "save one with torch.export.save"
            )
        self.model = models[0]

    def json(self, name: str) -> Any:
        if self._members[name].file_size > MAX_JSON_BYTES:
            raise ModelError(f"its {name} is over the limit of {MAX_JSON_BYTES >> 20} MiB")
        return json.loads(self._file.read(self._members[name]))

    def tensors(self, kind: str) -> dict[str, torch.Tensor]:
        """On the CPU, wherever they were saved from."""
        index = f"data/{kind}/{self.model}_{kind}_config.json"
        if index not in self._members:
            raise ModelError(
                f"its {kind} are pickled, as older versions of PyTorch save them. {_AGAIN}"
            )
        stored = functools.cache(
            lambda name: bytearray(self._file.read(self._members[f"data/{kind}/{name}"]))
        )
        found = {}
        for name, entry in self.json(index)["config"].items():
            if entry["use_pickle"]:
                raise ModelError(
                    f"its {name!r} is no plain tensor, so it is pickled, and unpickling can run "
                    f"any code. {INSTEAD}"
                )
            meta = entry["tensor_meta"]
            dtype = serialize.deserialize_scalar_type(meta["dtype"])
            sizes, strides = ([n["as_int"] for n in meta[key]] for key in ("sizes", "strides"))
            raw = stored(entry["path_name"])
            flat = torch.frombuffer(raw, dtype=dtype) if raw else torch.empty(0, dtype=dtype)
            tensor = flat.as_strided(sizes, strides, meta["storage_offset"]["as_int"])
            found[name] = torch.nn.Parameter(tensor, False) if entry["is_param"] else tensor
        return found


def _flatten_interface(module: Any) -> list[str]:
    """Have it take and return plain tuples, and give the paths that its output tensors had.

    PyTorch would import the classes that the file names for its containers.
    """
    signature = module["signature"]
    inputs = [
        each for each in signature["input_specs"] if each.keys() & {"user_input", "constant_input"}
    ]
    outputs = [
        each["user_output"]["arg"] for each in signature["output_specs"] if "user_output" in each
    ]
    root, *_ = module["module_call_graph"]
    paths = _paths(json.loads(root["signature"]["out_spec"])[1])
    trees: dict[str, Any] = {"in_spec": ((0,) * len(inputs), {}), "out_spec": (0,) * len(outputs)}
    specs = {key: pytree.treespec_dumps(pytree.tree_structure(tree)) for key, tree in trees.items()}
    module["module_call_graph"] = [{"fqn": "", "signature": {"inputs": [], "outputs": [], **specs}}]
    return [".".join(path) for path, arg in zip(paths, outputs, strict=True) if "as_tensor" in arg]


def _paths(spec: Any) -> Iterator[tuple[str, ...]]:
    """By key, where a container's context is the list of its keys, and otherwise by position."""
    children = spec["children_spec"]
    if spec["type"] is None:
        yield ()
        return
    context = spec["context"]
    keys = json.loads(context) if isinstance(context, str) and context.startswith('["') else ()
    for key, child in zip(keys if len(keys) == len(children) else range(len(children)), children):
        yield from ((str(key), *path) for path in _paths(child))
