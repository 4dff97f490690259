"""The header of a GGUF file."""

import math
import mmap
import struct
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .headers import damaged, header_reader

NUMBER_FORMATS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
STRING, ARRAY = 8, 9
# ggml's tensor types by their nominal bits a weight.
TYPES_BY_BITS = {
    1: (19, 29),
    2: (10, 16, 17, 22, 34, 35),
    3: (11, 18, 21),
    4: (2, 3, 12, 20, 23, 39),
    5: (6, 7, 13),
    6: (14,),
    8: (8,),
    16: (1, 30),
    32: (0,),
}


@dataclass(frozen=True)
class GgufHeader:
    metadata: dict[str, Any]  # without its arrays
    weights_by_bits: Counter[int]


@header_reader
def read_gguf(file: Path) -> GgufHeader:
    try:
        with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _Parser(data).parse()
    except (struct.error, ValueError, KeyError, OverflowError, RecursionError) as error:
        raise damaged(file) from error


class _Parser:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data

    def parse(self) -> GgufHeader:
        magic, _version, tensors, entries = self._numbers("4sIQQ")
        if magic != b"GGUF":
            raise ValueError(magic)
        metadata = {self._string(): self._value(*self._numbers("I")) for _ in range(entries)}

        bits_of_type = {kind: bits for bits, kinds in TYPES_BY_BITS.items() for kind in kinds}
        weights: Counter[int] = Counter()
        least_data_bytes = 0
        for _ in range(tensors):
            self._string()
            *shape, kind, offset = self._numbers(f"{self._numbers('I')[0]}QIQ")
            bits = bits_of_type.get(kind, 0)
            weights[bits] += math.prod(shape)
            least_data_bytes = max(least_data_bytes, offset + math.prod(shape) * bits // 8)
        if self._data.tell() + least_data_bytes > len(self._data):
            raise ValueError("the tensors end after the file does")
        family = f"{metadata.get('general.architecture')}."
        return GgufHeader({key.removeprefix(family): value for key, value in metadata.items()}, weights)

    def _numbers(self, formats: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{formats}", self._data.read(struct.calcsize(f"<{formats}")))

    def _string(self) -> str:
        return self._data.read(*self._numbers("Q")).decode(errors="replace")

    def _value(self, kind: int) -> Any:
        if kind == STRING:
            return self._string()
        if kind != ARRAY:
            return self._numbers(NUMBER_FORMATS[kind])[0]
        element, length = self._numbers("IQ")
        if element in NUMBER_FORMATS:
            self._data.seek(length * struct.calcsize(f"<{NUMBER_FORMATS[element]}"), 1)
        else:
            for _ in range(length):
                self._value(element)
        return None
