"""Saves a chat's KV cache in idle time, so that it outlasts the worker.

Each file is named after the model and all the tokens up to its end, and is checked as it is read. One that is stale,
damaged or missing is only a miss. The server makes the folders and erases them; one that has gone is not made again.
"""

import hashlib
import os
import shutil
import zlib
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import torch

from ...contracts.generation import SavedCache
from ...contracts.models import Adapter
from ...kernels.kv_format import PAGE_TOKENS, pages_for
from .block_manager import BlockManager
from .blocks import Block
from .checkpoints import OPENING_TOKENS
from .paged_storage import PagedStorage
from .prefix_cache import WORTH_KEEPING_TOKENS
from .storage import copy_all

# The disk is never filled, since the chats need it more.
LEFT_FREE_BYTES = 2 << 30
CHECKSUM_BYTES = 4


class Part(NamedTuple):
    """What one file holds: the page that ends at so many tokens, or the recurrent state there."""

    kind: Literal["full", "sliding", "state"]
    end: int


class DiskCache:
    def __init__(self, blocks: BlockManager, storage: PagedStorage, model_key: Callable[[], str]) -> None:
        self._blocks, self._storage, self._model_key, self._adapters_key = blocks, storage, model_key, ""
        self._unsaved: dict[Path, Iterator[None]] = {}  # by chat

    def note_adapters(self, adapters: Sequence[Adapter]) -> None:
        self._adapters_key = repr([(each.weight, stamps_of(each.folder.glob("adapter*"))) for each in adapters])
        self._unsaved.clear()

    def restore(self, saved: SavedCache, ids: list[int]) -> None:
        """Brings into the prefix cache as much of `ids` as is saved, unless nearly all of that is there."""
        names, files = _Names(self._key(), ids), self._files_of(saved)
        ends = {int(end) for name in files if (end := name.split("-")[1]).isdecimal() and int(end) <= len(ids)}
        worth = self._blocks.match(ids).cached_tokens + PAGE_TOKENS
        for length in sorted((end for end in ends if end > worth + end // 32), reverse=True):
            parts = self._parts_of(length)
            if all(names.of(part) in files for part in reversed(parts)):
                self._read(ids[:length], {part: files[names.of(part)] for part in parts})
                return

    def save_later(self, saved: SavedCache, ids: list[int], prompt_tokens: int) -> None:
        if len(ids) >= WORTH_KEEPING_TOKENS:
            self._unsaved[saved.folder.parent] = self._save(saved, ids, prompt_tokens)

    def save_more(self) -> bool:
        """Writes one file. Returns whether anything was left to do."""
        for chat, steps in self._unsaved.items():
            with suppress(OSError):
                for _ in steps:
                    return True
            del self._unsaved[chat]
            return True
        return False

    def _save(self, saved: SavedCache, ids: list[int], prompt_tokens: int) -> Iterator[None]:
        """Enough to go on after the reply, and to write it again."""
        lengths = set()
        for end in (len(ids), prompt_tokens - 1):
            end = end if self._blocks.is_recurrent else max(0, end - OPENING_TOKENS) // PAGE_TOKENS * PAGE_TOKENS
            lengths.add(self._blocks.match(ids[:end]).cached_tokens)
        if max(lengths) < min(len(ids), prompt_tokens) - 2 * PAGE_TOKENS:  # what is on the disk may then be more
            return
        names, files = _Names(self._key(), ids), self._files_of(saved)
        wanted = {names.of(part): (part, length) for length in sorted(lengths - {0}) for part in self._parts_of(length)}
        for name in files.keys() - wanted.keys():
            files[name].unlink(missing_ok=True)
        sizes = {kind: sum(tensor.nbytes for tensor in self._tensors(kind, 0)) for kind in ("full", "sliding", "state")}
        room_bytes = _make_room(saved, sum(sizes[part.kind] for name, (part, _) in wanted.items() if name not in files))
        for name, (part, length) in wanted.items():
            if name in files:
                continue
            match = self._blocks.match(ids[:length])  # anew, since other requests may have run meanwhile
            if match.cached_tokens < length or (room_bytes := room_bytes - sizes[part.kind]) < 0:
                return
            tensors = self._tensors(part.kind, self._place_of(part, match.blocks, ids))
            if part.kind != "state" and part.end % PAGE_TOKENS:  # the rest of the page may be anyone's words
                tensors = self._storage.beginning_of(tensors, part.end % PAGE_TOKENS)
            _write(saved.folder / name, tensors)
            yield

    def _read(self, ids: list[int], files: dict[Part, Path]) -> None:
        blocks = self._blocks
        table = blocks.open([], len(ids), is_background=True)
        try:
            while (start := len(table.ids)) < len(ids):
                if not blocks.reserve(table, end := min(start + PAGE_TOKENS, len(ids))):
                    return
                if Part("sliding", end) not in files:
                    blocks.sliding.free(table.blocks[-1])
                for part in filter(files.__contains__, (Part("full", end), Part("sliding", end))):
                    if not _read(files[part], self._tensors(part.kind, self._place_of(part, table.blocks, ids))):
                        return
                blocks.commit(table, ids[start:end])
            if (file := files.get(Part("state", len(ids)))) and _read(file, self._tensors("state", table.state_slot)):
                blocks.snapshot(table)
        finally:
            blocks.close(table)

    def _parts_of(self, length: int) -> list[Part]:
        """All that a sequence needs to go on from there."""
        ends = [min((page + 1) * PAGE_TOKENS, length) for page in range(pages_for(length))]
        return [
            *(Part("full", end) for end in ends),
            *(Part("sliding", ends[page]) for page in self._blocks.sliding.in_sight(length)),
            *[Part("state", length)] * self._blocks.is_recurrent,
        ]

    def _place_of(self, part: Part, blocks: Sequence[Block], ids: list[int]) -> int:
        if part.kind == "state":
            return next(each.slot for each in self._blocks.snapshots.within(ids) if len(each.ids) == part.end)
        pool = self._blocks.sliding if part.kind == "sliding" else self._blocks.full
        return pool.pages[blocks[pages_for(part.end) - 1]]

    def _tensors(self, kind: str, place: int) -> list[torch.Tensor]:
        return self._storage.state(place) if kind == "state" else self._storage.page(place, kind == "sliding")

    def _key(self) -> str:
        return hashlib.sha256((self._model_key() + self._adapters_key).encode()).hexdigest()[:16]

    def _files_of(self, saved: SavedCache) -> dict[str, Path]:
        return {file.name: file for file in saved.folder.parent.glob(f"*/{self._key()}-*")}


class _Names:
    def __init__(self, key: str, ids: list[int]) -> None:
        self._key, self._ids = key, ids
        self._chain = [b""]  # a hash for each whole page
        for start in range(0, len(ids), PAGE_TOKENS):
            self._chain.append(self._hash(start, start + PAGE_TOKENS))

    def of(self, part: Part) -> str:
        digest = self._hash((pages_for(part.end) - 1) * PAGE_TOKENS, part.end)
        return f"{self._key}-{part.end}-{digest.hex()[:24]}.{part.kind}"

    def _hash(self, start: int, end: int) -> bytes:
        return hashlib.sha256(self._chain[start // PAGE_TOKENS] + array("q", self._ids[start:end]).tobytes()).digest()


def stamps_of(files: Iterable[Path]) -> list[tuple[str, int, int]]:
    return [(str(file), (status := file.stat()).st_size, status.st_mtime_ns) for file in sorted(files)]


def _make_room(saved: SavedCache, wanted_bytes: int) -> int:
    """Other chats make way, the longest unused first, and each from its end. Returns the room that there is."""
    chat = saved.folder.parent
    files = [(file, file.stat()) for file in chat.parent.glob("*/*/*")]
    used_at = {each: each.stat().st_mtime for each in {file.parents[1] for file, _ in files}}
    room = min(saved.most_bytes - sum(it.st_size for _, it in files), shutil.disk_usage(chat).free - LEFT_FREE_BYTES)
    for file, status in sorted(files, key=lambda it: (used_at[it[0].parents[1]], -it[1].st_mtime)):
        if room < wanted_bytes and file.parents[1] != chat:
            file.unlink(missing_ok=True)
            room += status.st_size
    return room


def _checksum(file: Path, data: memoryview) -> bytes:
    return zlib.crc32(data, zlib.crc32(file.name.encode())).to_bytes(CHECKSUM_BYTES)


def _as_parts(data: bytearray, like: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    parts = torch.frombuffer(data, dtype=torch.uint8).split([*(tensor.nbytes for tensor in like), CHECKSUM_BYTES])
    return [part.view(tensor.dtype).view(tensor.shape) for part, tensor in zip(parts, like, strict=False)]


def _write(file: Path, tensors: Sequence[torch.Tensor]) -> None:
    data = bytearray(sum(tensor.nbytes for tensor in tensors) + CHECKSUM_BYTES)
    copy_all(tensors, _as_parts(data, tensors))
    data[-CHECKSUM_BYTES:] = _checksum(file, memoryview(data)[:-CHECKSUM_BYTES])
    with open(file, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as opened:
        opened.write(data)


def _read(file: Path, tensors: Sequence[torch.Tensor]) -> bool:
    data = bytearray(sum(tensor.nbytes for tensor in tensors) + CHECKSUM_BYTES)
    with suppress(OSError):
        with file.open("rb") as opened:
            opened.readinto(data)
        if data[-CHECKSUM_BYTES:] == _checksum(file, memoryview(data)[:-CHECKSUM_BYTES]):
            copy_all(_as_parts(data, tensors), tensors)
            return True
        file.unlink()  # so that it is saved again
    return False
