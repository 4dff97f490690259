"""How much memory this computer has free, asked without importing torch."""

import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import psutil

from ..contracts.plan import CPU, DISK, MemoryOptions

# --cpu-memory is for all of Longtalk, and this much of it is the server's.
SERVER_BYTES = 250 << 20
# What a CUDA build of torch takes of main memory beyond the CPU build, used or not.
CUDA_LIBRARY_BYTES = 300 << 20
# How much of the free main memory a GPU with unified memory may have. The processes need the rest.
UNIFIED_SHARE = 0.75
# (the limit, what is in use, the part of that which is only file cache), for cgroups 2 and 1.
CGROUP_FILES = (
    ("memory.max", "memory.current", r"^(?:in)?active_file (\d+)"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", r"^total_(?:in)?active_file (\d+)"),
)


def free_memory(disk_folder: Path, loader: str, options: MemoryOptions) -> dict[str, int]:
    """Bytes by device that this loader can use, GPUs first."""
    main = min([psutil.virtual_memory().available, *container_room(Path("/"))])
    # The llama.cpp that comes with Longtalk is built without CUDA.
    can_use_gpus = has_own_llama_server() if loader == "gguf" else _torch_has_cuda()
    return {
        **_divided(main, _gpus() if can_use_gpus else {}, options),
        DISK: shutil.disk_usage(disk_folder).free,
    }


def library_bytes() -> int:
    """What this computer's torch takes of main memory, beyond what the planner knows of."""
    return CUDA_LIBRARY_BYTES * _torch_has_cuda()


def has_own_llama_server() -> bool:
    return shutil.which("llama-server") is not None


def has_triton() -> bool:
    return find_spec("triton") is not None


def llama_cpp_has_a_gpu() -> bool:
    """Of any maker's. The copy that comes with Longtalk has only Apple's."""
    if program := shutil.which("llama-server"):
        return _lists_a_gpu(program, Path(program).stat().st_mtime_ns)
    return sys.platform == "darwin" and platform.machine() == "arm64"


@cache
def _lists_a_gpu(program: str, _time: int) -> bool:
    """One that cannot say is supposed to have one. BLAS is listed too, as a device without memory."""
    try:
        report = subprocess.run([program, "--list-devices"], capture_output=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return True
    return b"Available devices" not in report or bool(re.search(rb"\([1-9]\d* MiB", report))


def within_limits(free: Mapping[str, int], options: MemoryOptions, *, suppose: bool = False) -> dict[str, int]:
    """The user's caps on `free`. With `suppose` they describe a computer, whatever this one has."""
    gpus = {device: size for device, size in free.items() if device not in (CPU, DISK)}
    if options.gpu_bytes is not None:
        limits = {f"cuda:{index}": size for index, size in enumerate(options.gpu_bytes)}
        if suppose:
            gpus = limits
        elif sys.platform == "darwin":  # its memory is shared, so only the user can say how to divide it
            gpus = {"mps": options.gpu_bytes[0]}
        else:
            gpus = {gpu: min(size, limits[gpu]) for gpu, size in gpus.items() if gpu in limits}
    main = free[CPU] - gpus.get("mps", 0)
    if options.cpu_bytes is not None:
        main = max(
            0,
            options.cpu_bytes - SERVER_BYTES if suppose else min(main, options.cpu_bytes - SERVER_BYTES),
        )
    return {**(gpus if options.gpu_layers != 0 else {}), CPU: main, DISK: free[DISK]}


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


def visible_gpus(report: str, visible: str | None) -> dict[str, int | None]:
    """`report` has a line of "index, uuid, free MiB" for each GPU; `visible` is CUDA_VISIBLE_DEVICES.

    A GPU with unified memory, such as a DGX Spark's, reports "[N/A]" and gets None.
    """
    gpus = re.findall(r"^(\d+), (\S+), (\d*)", report, re.MULTILINE)
    if visible is not None:
        names = [name.strip() for name in visible.split(",") if name.strip()]
        gpus = [gpu for name in names for gpu in gpus if name == gpu[0] or gpu[1].startswith(name)]
    return {f"cuda:{index}": int(free) << 20 if free else None for index, (_, _, free) in enumerate(gpus)}


def _divided(main: int, gpus: Mapping[str, int | None], options: MemoryOptions) -> dict[str, int]:
    """What a GPU with unified memory will use is taken out of main memory, so that no byte is planned twice."""
    unified = [gpu for gpu, size in gpus.items() if size is None]
    free = {gpu: int(main * UNIFIED_SHARE / len(unified)) if size is None else size for gpu, size in gpus.items()}
    used = within_limits({**free, CPU: main, DISK: 0}, options)
    return {**free, CPU: main - sum(used.get(gpu, 0) for gpu in unified)}


def _torch_has_cuda() -> bool:
    torch = find_spec("torch")
    version = Path(torch.origin).with_name("version.py").read_text() if torch and torch.origin else ""
    return bool(re.search(r"^cuda.*= *'\d", version, re.MULTILINE))


def _gpus() -> dict[str, int | None]:
    try:
        command = ["nvidia-smi", "--query-gpu=index,uuid,memory.free", "--format=csv,noheader,nounits"]
        report = subprocess.run(command, capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return {}
    return visible_gpus(report, os.environ.get("CUDA_VISIBLE_DEVICES"))
