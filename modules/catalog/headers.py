"""The names, shapes and types of the tensors in a weight file, read without torch and without the weights."""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, NamedTuple

from safetensors import SafetensorError, safe_open

from ..contracts.errors import BadModel

Shapes = dict[str, tuple[int, ...]]

GGML_MAGICS = (b"lmgg", b"fmgg", b"tjgg")
# safetensors' names for the types of torch's storages.
TORCH_TYPES = {
    "HalfStorage": "F16",
    "BFloat16Storage": "BF16",
    "FloatStorage": "F32",
    "DoubleStorage": "F64",
    "CharStorage": "I8",
    "ShortStorage": "I16",
    "IntStorage": "I32",
    "LongStorage": "I64",
    "ByteStorage": "U8",
    "BoolStorage": "BOOL",
}


class TensorHeader(NamedTuple):
    shape: tuple[int, ...]
    dtype: str


def header_reader[T](read: Callable[[Path], T]) -> Callable[[Path], T]:
    """Checks the file first, and reads it again only once it has changed: the Model tab asks often."""
    remembered = lru_cache(maxsize=256)(lambda file, _size, _time: read(file))

    def checked(file: Path) -> T:
        check_is_weights(file)
        return remembered(file, file.stat().st_size, file.stat().st_mtime_ns)

    return checked


def read_shapes(file: Path) -> Shapes:
    return {name: tensor.shape for name, tensor in read_tensors(file).items()}


@header_reader
def read_tensors(file: Path) -> dict[str, TensorHeader]:
    try:
        if file.suffix == ".safetensors":
            with safe_open(file, "numpy") as tensors:
                parts = {name: tensors.get_slice(name) for name in tensors.keys()}  # noqa: SIM118
                return {name: TensorHeader(tuple(part.get_shape()), part.get_dtype()) for name, part in parts.items()}
        return _pickled_tensors(file)
    except (SafetensorError, pickle.UnpicklingError, zipfile.BadZipFile, EOFError, ValueError, LookupError) as error:
        raise damaged(file) from error


def check_is_weights(file: Path) -> None:
    if not file.is_file():
        raise BadModel(f"The file {file.name} is missing from {file.parent}; download the model again.")
    with file.open("rb") as stream:
        start = stream.read(64)
    if start.startswith(b"version https://git-lfs"):
        raise BadModel(
            f"{file.name} is only a Git LFS pointer to the weights; run `git lfs pull` in its folder, "
            "or download the model from the Model tab."
        )
    if start.startswith(GGML_MAGICS):
        raise BadModel(f"{file.name} is in the GGML format, which llama.cpp no longer reads; download a GGUF copy.")


def damaged(file: Path) -> BadModel:
    return BadModel(f"{file.name} is cut short or damaged; delete it and download it again.")


def _pickled_tensors(file: Path) -> dict[str, TensorHeader]:
    with file.open("rb") as stream:
        if stream.read(2) == b"PK":
            with zipfile.ZipFile(stream) as archive:
                index = [name for name in archive.namelist() if name.endswith("data.pkl")]
                content = _ShapeUnpickler(archive.open(index[0]), file).load()
        else:  # before 2020: a magic number, a version and a description of the system come first
            stream.seek(0)
            *_, content = (_ShapeUnpickler(stream, file).load() for _ in range(4))
    if not isinstance(content, dict):
        raise damaged(file)
    return {name: tensor for name, tensor in content.items() if isinstance(tensor, TensorHeader)}


class _ShapeUnpickler(pickle.Unpickler):
    """Imports nothing: each tensor becomes its header, and any other kind of object is refused."""

    def __init__(self, stream: IO[bytes], file: Path) -> None:
        super().__init__(stream)
        self._file = file

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda dtype, _offset, shape, *_: TensorHeader(tuple(shape), dtype)
            case "torch._utils", "_rebuild_tensor_v3":  # for the types that have no storage of their own
                return lambda _storage, _offset, shape, *more: TensorHeader(tuple(shape), str(more[3]))
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", "Size":
                return list
            case (("torch" | "torch.storage"), _):  # the type of a storage or of its elements
                return name
        raise BadModel(
            f"{self._file.name} holds a Python object ({module}.{name}) that could run code when loaded; "
            "use a .safetensors copy of the model."
        )

    def persistent_load(self, storage: Any) -> str:
        return TORCH_TYPES.get(kind := str(storage[1]), kind)
