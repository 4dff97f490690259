"""Weights that live in a file, and are in memory only while their layer runs."""

import mmap
import tempfile
from pathlib import Path
from typing import IO

import torch

SEGMENT_BYTES = 1 << 28


class Disk:
    """Tensors become views of mapped files, so every kind of layer works on them unchanged.

    The files have no name, and go away with the process however it ends.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._segments: list[tuple[IO[bytes], mmap.mmap]] = []
        self._addresses: set[int] = set()

    def keep(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.nbytes < mmap.PAGESIZE or tensor.data_ptr() in self._addresses:
            return tensor
        file, mapping = self._segment_with_room_for(tensor.nbytes)
        start = file.tell()
        # Written past the mapping, where it would count as this process's memory.
        file.write(tensor.detach().contiguous().view(torch.uint8).numpy().data)
        file.write(bytes(-tensor.nbytes % 64))
        file.flush()
        kept = torch.frombuffer(mapping, dtype=tensor.dtype, count=tensor.numel(), offset=start).view(tensor.shape)
        self._addresses.add(kept.data_ptr())
        return kept

    def let_go(self) -> None:
        """The system may keep the pages as file cache. Windows takes them back by itself."""
        if hasattr(mmap, "MADV_DONTNEED"):
            for _, mapping in self._segments:
                mapping.madvise(mmap.MADV_DONTNEED)

    def _segment_with_room_for(self, size: int) -> tuple[IO[bytes], mmap.mmap]:
        if not self._segments or self._segments[-1][0].tell() + size > len(self._segments[-1][1]):
            if self._folder:
                self._folder.mkdir(parents=True, exist_ok=True)
            file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115 (open for as long as the model is)
            file.truncate(max(size, SEGMENT_BYTES))
            self._segments.append((file, mmap.mmap(file.fileno(), 0)))
        return self._segments[-1]
