"""What a model on the disk is, and whether it is whole. Only headers are read."""

import json
import math
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..contracts.errors import BadModel
from ..contracts.gguf.header import Header, joined, read_header
from ..contracts.models import FP8_SCALES
from .files import WEIGHT_SUFFIXES, gguf_sets, shards_of, weight_sets
from .headers import Shapes, check_is_weights, header_reader, read_shapes, read_tensors

TOKENIZER_FILES = ("tokenizer.json", "*.model", "vocab.*", "*.tiktoken", "tekken.json")
# `llama-13b-4bit-128g.pt` belongs to the folder `llama-13b`, or `llama-13b-hf`, beside it.
BESIDE = re.compile(r"(?P<folder>.+?)-\d+bit.*")
FLOAT_TYPES = {"F16", "BF16", "F32", "F64"}
FP8 = "FP8"
INTEGER_TYPES = {"BOOL", "U8", "I8", "I16", "I32", "I64"}

_read_gguf = header_reader(read_header)


@dataclass(frozen=True)
class Description:
    folder: Path
    weights: tuple[Path, ...]
    loader: str
    format: str
    bits: int | None
    parameters: int | None
    metadata: dict[str, Any] = field(default_factory=dict)
    gguf: Header | None = None

    @property
    def is_quantized(self) -> bool:
        return self.loader != "hf"

    def __str__(self) -> str:
        """Such as "13 billion parameters, 4-bit GPTQ, 7.3 GB"."""
        kind = f"{self.bits}-bit {self.format}".strip() if self.bits else self.format
        size = in_bytes(sum(file.stat().st_size for file in self.weights))
        count = self.parameters and in_words(self.parameters, (" thousand", " million", " billion")) + " parameters"
        return ", ".join(part for part in (count, kind, size) if part)


def in_words(number: int, units: tuple[str, str, str]) -> str:
    power = min(3, max(1, (len(str(number)) - 1) // 3))
    value = number / 1000**power
    return f"{value:.{1 if value < 10 else 0}f}".removesuffix(".0") + units[power - 1]


def in_bytes(size: int) -> str:
    return in_words(size, (" kB", " MB", " GB"))


def describe(path: Path) -> Description:
    """`path` is a model's folder, or one of its weight files. Raises BadModel with the remedy."""
    try:
        path = gguf_in(path) or path
        if path.suffix.lower() == ".gguf":
            return _describe_gguf(path)
        folder, weights = (path, weights_of(path)) if path.is_dir() else (folder_of(path), _with_shards(path))
        return _with_known_types(_describe_checkpoint(folder, weights))
    except OSError as error:
        raise BadModel(f"Cannot read {error.filename} ({error.strerror}); check the file's permissions.") from error
    except (AttributeError, TypeError, LookupError) as error:  # well-formed files with the wrong things in them
        raise BadModel(f"The files of {path.name} are not laid out as a model's are; download it again.") from error


def gguf_in(folder: Path) -> Path | None:
    """The file that a folder stands for if it holds GGUF files and no other weights."""
    if not folder.is_dir() or weight_sets(_names_in(folder)):
        return None
    files = (file for pattern in ("*.gguf", "*/*.gguf") for file in folder.glob(pattern))
    ggufs = gguf_sets([file.relative_to(folder).as_posix() for file in files])
    return folder / ggufs[0][0] if ggufs else None


def folder_of(file: Path) -> Path:
    """The folder that holds the configuration and tokenizer for a weight file."""
    if found := BESIDE.fullmatch(file.name):
        for name in (file.stem, found["folder"], f"{found['folder']}-hf"):
            if (file.parent / name / "config.json").is_file():
                return file.parent / name
    return file.parent


def _names_in(folder: Path) -> list[str]:
    return [entry.name for entry in folder.iterdir()]


def _with_shards(file: Path) -> tuple[Path, ...]:
    return tuple(file.with_name(name) for name in shards_of(file.name))


def weights_of(folder: Path) -> tuple[Path, ...]:
    present = set(_names_in(folder))
    sets = weight_sets(present)
    for index in sorted(folder.glob("*.index.json"), key=lambda file: "safetensors" not in file.name):
        listed = sorted({Path(name).name for name in read_json(index).get("weight_map", {}).values()})
        if present.intersection(listed):  # 2023's GPTQ folders often keep the index of the 16-bit original
            sets.insert(0, listed)
            break
    if sets:
        whole = next((files for files in sets if present.issuperset(files)), sets[0])
        return tuple(folder / name for name in whole)
    for file in sorted(folder.parent.iterdir()):
        if file.suffix in WEIGHT_SUFFIXES and folder_of(file) == folder:
            return (file,)
    for file in folder.glob("*.bin"):
        check_is_weights(file)  # names the GGML format
    if "adapter_config.json" in present:
        raise BadModel(f"{folder.name} is a LoRA, not a model; move it to the loras folder and add it to a model.")
    raise BadModel(f"There are no weights (.safetensors, .pt, .bin or .gguf) in {folder}; download the model again.")


def _describe_gguf(file: Path) -> Description:
    files = _with_shards(file)
    header, weights = joined([_read_gguf(part) for part in files]), Counter[int]()
    for tensor in header.tensors.values():
        weights[tensor.type.bits] += math.prod(tensor.shape)
    bits = max(weights, key=weights.__getitem__, default=None)
    return Description(file.parent, files, "gguf", "GGUF", bits, weights.total(), header.metadata, header)


def _with_known_types(found: Description) -> Description:
    """Cast to 16 bits without their scales, FP8 or integer weights would load and write garbage."""
    names = {name for file in found.weights for name in read_tensors(file)}
    for file in found.weights:
        for name, tensor in read_tensors(file).items():
            if found.format == FP8 and tensor.dtype == "F8_E4M3" and any(name + end in names for end in FP8_SCALES):
                continue
            # Integers are packed codes, masks or positions. Only bitsandbytes keeps its codes under a weight's name.
            must_be_float = found.loader != "bnb" and name.endswith((".weight", "proj"))
            if tensor.dtype not in FLOAT_TYPES and (must_be_float or tensor.dtype not in INTEGER_TYPES):
                raise BadModel(
                    f"{found.folder.name} stores {name} as {tensor.dtype}, which Longtalk cannot read; "
                    "use a GPTQ, AWQ, GGUF or 16-bit copy."
                )
    return found


def _describe_checkpoint(folder: Path, weights: tuple[Path, ...]) -> Description:
    shapes = {name: shape for file in weights for name, shape in read_shapes(file).items()}
    if not (folder / "config.json").is_file():
        raise BadModel(f"There is no config.json in {folder}; put the model's config.json and tokenizer files there.")
    config = read_json(folder / "config.json")
    if not any(any(folder.glob(pattern)) for pattern in TOKENIZER_FILES):
        raise BadModel(f"There is no tokenizer in {folder}; put the model's tokenizer.json or tokenizer.model there.")

    for name in ("generation_config.json", "quantize_config.json"):
        if (folder / name).is_file():
            read_json(folder / name)  # so that a damaged one is named now

    declared = config.get("quantization_config") or {}
    method = declared.get("quant_method")
    if method == "bitsandbytes" or declared.get("load_in_4bit") or declared.get("load_in_8bit"):
        bits = 4 if declared.get("load_in_4bit") else 8
        return Description(folder, weights, "bnb", "bitsandbytes", bits, _bnb_parameters(shapes))
    if method in (None, "gptq", "awq", "compressed-tensors") and (quantized := _describe_quantized(shapes, config)):
        return Description(folder, weights, "gptq", *quantized, {"bits": quantized[1]})
    if method == "mxfp4" and any(name.endswith("_proj_blocks") for name in shapes):
        sizes = (
            math.prod(shape) * (2 if name.endswith("_blocks") else name.endswith("weight"))
            for name, shape in shapes.items()
        )
        return Description(folder, weights, "gptq", "MXFP4", 4, sum(sizes), {"bits": "MXFP4"})
    is_fp8 = method in ("fp8", "fbgemm_fp8") or declared.get("format") == "float-quantized"
    if method and not is_fp8:
        layout = declared.get("checkpoint_format") or declared.get("format") or method
        raise BadModel(
            f"{folder.name} is quantised as {layout}, which Longtalk cannot read; use a GPTQ, AWQ, GGUF or 16-bit copy."
        )
    parameters = sum(math.prod(shape) for name, shape in shapes.items() if name.endswith(("weight", "proj")))
    if is_fp8:
        return Description(folder, weights, "hf", FP8, 8, parameters)
    is_wide = sum(file.stat().st_size for file in weights) > 3.5 * parameters
    return Description(folder, weights, "hf", "", 32 if is_wide else 16, parameters)


def _describe_quantized(shapes: Shapes, config: dict[str, Any]) -> tuple[str, int | None, int | None] | None:
    """(format, bits, parameters), or None if nothing is quantized."""
    words = {name: shape for name, shape in shapes.items() if name.endswith((".qweight", ".weight_packed"))}
    if not words:
        return None
    # The narrowest layer reads the hidden state, whose size is known, and that gives the bits.
    hidden = config.get("text_config", config).get("hidden_size") or config.get("n_embd") or config.get("d_model")
    name = next((name for name in words if re.search(r"q_proj|qkv|query_key|c_attn", name)), next(iter(words)))
    layer, shape = name.rpartition(".")[0], words[name]
    if name.endswith(".weight_packed"):
        kind, bits = "compressed-tensors", hidden and 32 * shape[-1] // hidden
    elif shapes.get(f"{layer}.scales", (0,))[-1] == 8 * shape[-1]:
        kind, bits = "AWQ", 4
    else:
        kind, bits = "GPTQ", hidden and 32 * shape[0] // hidden
    if not bits:
        return kind, None, None
    plain = sum(math.prod(shape) for name, shape in shapes.items() if name.endswith(".weight"))
    return kind, bits, plain + sum(map(math.prod, words.values())) * 32 // bits


def _bnb_parameters(shapes: Shapes) -> int:
    """A 4-bit layer, which has an `absmax` beside it, keeps two weights in a byte."""
    weights = {name: math.prod(shape) for name, shape in shapes.items() if name.endswith(".weight")}
    return sum(size * (2 if f"{name}.absmax" in shapes else 1) for name, size in weights.items())


def read_json(file: Path) -> dict[str, Any]:
    try:
        content = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise BadModel(f"{file} is not valid JSON ({error}); download it again.") from error
    if not isinstance(content, dict):
        raise BadModel(f"{file} does not describe a model; download it again.")
    return content
