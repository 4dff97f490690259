"""How much memory this computer has free, asked without importing torch."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil

from ..contracts.plan import CPU, DISK, MemoryOptions

# --cpu-memory is for all of Longtalk, and this much of it is the server's.
SERVER_BYTES = 250 << 20
# What a CUDA build of torch takes of main memory beyond the CPU build, used or not. Not measured.
CUDA_LIBRARY_BYTES = 300 << 20
# How much of the free main memory a GPU with unified memory may have. The processes need the rest.
UNIFIED_SHARE = 0.75
# (the limit, what is in use, the part of that which is only file cache), for cgroups 2 and 1.
CGROUP_FILES = (
    ("memory.max", "memory.current", r"^(?:in)?active_file (\d+)"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", r"^total_(?:in)?active_file (\d+)"),
)


def free_memory(disk_folder: Path, loader: str, memory_options: MemoryOptions) -> dict[str, int]:
    """Bytes by device that this loader can use, cards first."""
    main = min([psutil.virtual_memory().available, *container_room(Path("/"))])
    if loader == "gguf":  # the llama.cpp that comes with Longtalk is built without CUDA
        can_use_cards = has_own_llama_server()
    else:
        can_use_cards = _torch_has_cuda()
        main -= CUDA_LIBRARY_BYTES * can_use_cards
    return {
        **_divided(main, _cards() if can_use_cards else {}, memory_options),
        DISK: shutil.disk_usage(disk_folder).free,
    }


def has_own_llama_server() -> bool:
    return shutil.which("llama-server") is not None


def within_limits(free: Mapping[str, int], memory_options: MemoryOptions, *, suppose: bool = False) -> dict[str, int]:
    """The user's caps on `free`. With `suppose` they describe a computer, whatever this one has."""
    cards = {device: size for device, size in free.items() if device not in (CPU, DISK)}
    if memory_options.gpu_bytes is not None:
        wished = {f"cuda:{index}": size for index, size in enumerate(memory_options.gpu_bytes)}
        if suppose:
            cards = wished
        elif sys.platform == "darwin":  # its memory is shared, so only the user can say how to divide it
            cards = {"mps": memory_options.gpu_bytes[0]}
        else:
            cards = {card: min(size, wished[card]) for card, size in cards.items() if card in wished}
    main = free[CPU] - cards.get("mps", 0)
    if memory_options.cpu_bytes is not None:
        main = max(
            0,
            memory_options.cpu_bytes - SERVER_BYTES if suppose else min(main, memory_options.cpu_bytes - SERVER_BYTES),
        )
    return {**(cards if memory_options.gpu_layers != 0 else {}), CPU: main, DISK: free[DISK]}


def container_room(root: Path) -> Iterator[int]:
    """What each control group that this process is in still allows."""
    try:
        memberships = re.findall(r"^\d+:(memory|):/(.*)$", (root / "proc/self/cgroup").read_text(), re.MULTILINE)
    except OSError:
        return
    for controller, group in memberships:
        limit, used, cached = CGROUP_FILES[bool(controller)]
        for level in (Path(group), *Path(group).parents):
            folder = root / "sys/fs/cgroup" / controller / level
            with suppress(OSError, ValueError):  # no such level here, or "max"
                cache = sum(map(int, re.findall(cached, (folder / "memory.stat").read_text(), re.MULTILINE)))
                yield int((folder / limit).read_text()) - int((folder / used).read_text()) + cache


def visible_cards(report: str, visible: str | None) -> dict[str, int | None]:
    """`report` has a line of "index, uuid, free MiB" for each card; `visible` is CUDA_VISIBLE_DEVICES.

    A card with unified memory, such as a DGX Spark's, reports "[N/A]" and gets None.
    """
    cards = re.findall(r"^(\d+), (\S+), (\d*)", report, re.MULTILINE)
    if visible is not None:
        names = [name.strip() for name in visible.split(",") if name.strip()]
        cards = [card for name in names for card in cards if name == card[0] or card[1].startswith(name)]
    return {f"cuda:{index}": int(free) << 20 if free else None for index, (_, _, free) in enumerate(cards)}


def _divided(main: int, cards: Mapping[str, int | None], memory_options: MemoryOptions) -> dict[str, int]:
    """What a card with unified memory will use is taken out of main memory, so that no byte is planned twice."""
    unified = [card for card, size in cards.items() if size is None]
    free = {card: int(main * UNIFIED_SHARE / len(unified)) if size is None else size for card, size in cards.items()}
    used = within_limits({**free, CPU: main, DISK: 0}, memory_options)
    return {**free, CPU: main - sum(used.get(card, 0) for card in unified)}


def _torch_has_cuda() -> bool:
    torch = find_spec("torch")
    version = Path(torch.origin).with_name("version.py").read_text() if torch and torch.origin else ""
    return bool(re.search(r"^cuda.*= *'\d", version, re.MULTILINE))


def _cards() -> dict[str, int | None]:
    try:
        command = ["nvidia-smi", "--query-gpu=index,uuid,memory.free", "--format=csv,noheader,nounits"]
        report = subprocess.run(command, capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return {}
    return visible_cards(report, os.environ.get("CUDA_VISIBLE_DEVICES"))
