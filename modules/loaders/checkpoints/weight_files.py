"""Reads a model's weight files one tensor at a time, leaving nothing else in memory."""

import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import product
from pathlib import Path

import torch
from safetensors import safe_open

from ...contracts.gguf.header import Header, joined, read_header
from ...contracts.models import FP8_SCALES

# Pages of a mapped file count as the worker's memory until the file is let go.
REMAP_AFTER_BYTES = 1 << 24
FP8_BLOCK = 128  # the last may be smaller
GGUF_DTYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}


def gguf_header(files: Sequence[Path]) -> Header:
    """Of all the shards. A load asks for it several times."""
    return joined([_shard_header(file, file.stat().st_mtime_ns) for file in files])


@lru_cache
def _shard_header(file: Path, _time: int) -> Header:
    return read_header(file)


class Checkpoint(Mapping[str, torch.Tensor]):
    def __init__(self, files: Sequence[Path]) -> None:
        self._readers: dict[str, Callable[[], torch.Tensor]] = {}
        for file in files:
            source = safe_open(file, "pt", backend="pread") if file.suffix == ".safetensors" else _Pickle(file)
            self._readers |= {name: partial(source.get_tensor, name) for name in source.keys()}  # noqa: SIM118
        # A weight in FP8 is read as bfloat16. Other layouts have a `weight_scale` too, but then no `weight`.
        for name, end in product(list(self._readers), FP8_SCALES):
            if name in self._readers and (scales := self._readers.pop(name + end, None)):
                self._readers[name] = partial(_from_fp8, self._readers[name], scales)

    def __getitem__(self, name: str) -> torch.Tensor:
        return self._readers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)


def _from_fp8(read_codes: Callable[[], torch.Tensor], read_scales: Callable[[], torch.Tensor]) -> torch.Tensor:
    """A scale is for the whole weight, an output or a block. A stack of experts has them for each."""
    codes, scales = read_codes(), read_scales().float()
    scales = scales.view(*scales.shape, *[1] * (codes.ndim - scales.ndim))
    for axis, (size, count) in enumerate(zip(codes.shape, scales.shape, strict=True)):
        if 1 < count < size:
            block = FP8_BLOCK if count == -(-size // FP8_BLOCK) else -(-size // count)
            scales = scales.repeat_interleave(block, axis).narrow(axis, 0, size)
    return codes.float().mul_(scales).bfloat16()


class _Pickle:
    """A .pt or .bin file, loaded weights-only so that it cannot run code."""

    def __init__(self, file: Path) -> None:
        self._mapped = zipfile.is_zipfile(file)  # torch cannot map its format of before 2020
        self._open = partial(torch.load, file, map_location="cpu", weights_only=True, mmap=self._mapped)
        self._tensors: dict[str, torch.Tensor] = self._open()
        self._touched_bytes = 0

    def keys(self) -> list[str]:
        return list(self._tensors)

    def get_tensor(self, name: str) -> torch.Tensor:
        tensor = self._tensors[name].detach().clone()
        self._touched_bytes += tensor.nbytes
        if self._mapped and self._touched_bytes > REMAP_AFTER_BYTES:
            self._tensors, self._touched_bytes = self._open(), 0
        return tensor
