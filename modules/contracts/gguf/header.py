"""The header of a GGUF file.

The gguf package takes many seconds over a large vocabulary, and transformers' reader needs torch and refuses shards.
"""

import math
import mmap
import struct
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import BadModel

NUMBER_FORMATS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
STRING, ARRAY = 8, 9
STRING_LENGTH = struct.Struct("<Q")
DEFAULT_ALIGNMENT = 32
# An array with a number for each layer is no longer than this; one with a number for each token is.
SHORT_ARRAY = 512
TOKEN_TYPES = "tokenizer.ggml.token_type"


class TensorType(NamedTuple):
    name: str
    bits: int  # as its name has it, without the scales
    block_weights: int
    block_bytes: int

    @property
    def is_quantized(self) -> bool:
        return self.block_weights > 1


TENSOR_TYPES = {
    0: TensorType("F32", 32, 1, 4),
    1: TensorType("F16", 16, 1, 2),
    2: TensorType("Q4_0", 4, 32, 18),
    3: TensorType("Q4_1", 4, 32, 20),
    6: TensorType("Q5_0", 5, 32, 22),
    7: TensorType("Q5_1", 5, 32, 24),
    8: TensorType("Q8_0", 8, 32, 34),
    10: TensorType("Q2_K", 2, 256, 84),
    11: TensorType("Q3_K", 3, 256, 110),
    12: TensorType("Q4_K", 4, 256, 144),
    13: TensorType("Q5_K", 5, 256, 176),
    14: TensorType("Q6_K", 6, 256, 210),
    16: TensorType("IQ2_XXS", 2, 256, 66),
    17: TensorType("IQ2_XS", 2, 256, 74),
    18: TensorType("IQ3_XXS", 3, 256, 98),
    19: TensorType("IQ1_S", 1, 256, 50),
    20: TensorType("IQ4_NL", 4, 32, 18),
    21: TensorType("IQ3_S", 3, 256, 110),
    22: TensorType("IQ2_S", 2, 256, 82),
    23: TensorType("IQ4_XS", 4, 256, 136),
    29: TensorType("IQ1_M", 1, 256, 56),
    30: TensorType("BF16", 16, 1, 2),
    34: TensorType("TQ1_0", 2, 256, 54),
    35: TensorType("TQ2_0", 2, 256, 66),
    39: TensorType("MXFP4", 4, 32, 17),
}


class Tensor(NamedTuple):
    shape: tuple[int, ...]  # in torch's order
    type: TensorType
    file: Path
    offset: int

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) // self.type.block_weights * self.type.block_bytes


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]  # the keys are without the architecture's name
    tensors: dict[str, Tensor]
    token_types: Counter[int]


def read_header(file: Path, *, with_vocabulary: bool = False) -> Header:
    """Without the vocabulary, long arrays and those of strings are None. Raises BadModel."""
    try:
        with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _Parser(file, data, with_vocabulary).parse()
    except _DamageError as error:
        raise _damaged(file, str(error)) from error
    except (struct.error, ValueError, LookupError, TypeError, ArithmeticError, RecursionError) as error:
        raise _damaged(file, "its header cannot be read") from error


def joined(shards: list[Header]) -> Header:
    """The first shard has the metadata of all."""
    tensors = {name: tensor for shard in shards for name, tensor in shard.tensors.items()}
    return Header(shards[0].metadata, tensors, shards[0].token_types)


def _damaged(file: Path, cause: str) -> BadModel:
    return BadModel(f"{file.name} is cut short or damaged ({cause}); delete it and download it again.")


class _DamageError(Exception):
    pass


class _Parser:
    def __init__(self, file: Path, data: mmap.mmap, with_vocabulary: bool) -> None:
        self._file, self._data, self._with_vocabulary = file, data, with_vocabulary
        self._token_types = Counter[int]()

    def parse(self) -> Header:
        magic, _version, tensor_count, entries = self._numbers("4sIQQ")
        if magic != b"GGUF":
            raise _DamageError("it does not begin as a GGUF file does")
        metadata = {(key := self._string()): self._value(key, *self._numbers("I")) for _ in range(entries)}
        table = [(self._string(), self._numbers(f"{self._numbers('I')[0]}QIQ")) for _ in range(tensor_count)]

        start = self._data.tell() + -self._data.tell() % metadata.get("general.alignment", DEFAULT_ALIGNMENT)
        tensors = {
            name: Tensor(tuple(shape[::-1]), _tensor_type(kind), self._file, start + offset)
            for name, (*shape, kind, offset) in table
        }
        self._check_places(tensors)
        family = f"{metadata.get('general.architecture')}."
        return Header({key.removeprefix(family): value for key, value in metadata.items()}, tensors, self._token_types)

    def _check_places(self, tensors: dict[str, Tensor]) -> None:
        places = sorted((tensor.offset, tensor.offset + tensor.nbytes, name) for name, tensor in tensors.items())
        if (missing := max((end for _, end, _ in places), default=0) - len(self._data)) > 0:
            raise _DamageError(f"its last {missing:,} bytes are missing")
        for (_, end, name), (start, _, _) in pairwise(places):
            if end > start:
                raise _DamageError(f"the tensor {name[:80]} overlaps the next")

    def _numbers(self, formats: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{formats}", self._data.read(struct.calcsize(f"<{formats}")))

    def _string(self) -> str:
        return self._data.read(*self._numbers("Q")).decode(errors="replace")

    def _value(self, key: str, kind: int) -> Any:
        if kind == STRING:
            return self._string()
        if kind != ARRAY:
            return self._numbers(NUMBER_FORMATS[kind])[0]
        element, length = self._numbers("IQ")
        if element == STRING:
            return self._strings(length)
        if element == ARRAY:
            return tuple(self._value("", element) for _ in range(length))
        numbers = self._numbers(f"{length}{NUMBER_FORMATS[element]}")
        if key == TOKEN_TYPES:
            self._token_types.update(numbers)
        return numbers if self._with_vocabulary or length <= SHORT_ARRAY else None

    def _strings(self, count: int) -> list[str] | None:
        """There are 400,000 in a large vocabulary, hence the bare loops."""
        read, length_in = self._data.read, STRING_LENGTH.unpack
        if self._with_vocabulary:
            return [read(*length_in(read(8))).decode(errors="replace") for _ in range(count)]
        for _ in range(count):
            read(*length_in(read(8)))
        return None


def _tensor_type(number: int) -> TensorType:
    """llama.cpp may know a type that is newer than this table."""
    return TENSOR_TYPES.get(number, TensorType(f"type {number}", 0, 1, 0))
