"""Where a model's parts go and what they will take there, decided before any weight is read."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass

CPU, DISK = "cpu", "disk"

# Parts of a checkpoint that a chat does not run, although they may have blocks of their own.
NOT_TEXT = re.compile(r"vision|visual|audio|^mtp\.")

# Tokens prefilled in one step. It bounds both the scratch memory and the wait for Stop.
CHUNK_TOKENS = 256

# Sliding-window and recurrent layers cannot rewind in llama.cpp, so it copies their state at a few positions near the
# end of each prompt. Left to itself it keeps 32 such context checkpoints, in main memory.
LLAMA_CPP_CHECKPOINTS = 3
# It notices a closed connection between batches, so this bounds the wait after Stop.
LLAMA_CPP_BATCH_TOKENS = 512


@dataclass(frozen=True)
class MemoryOptions:
    """What the user has asked of the planner. None leaves a choice to it."""

    reserve_tokens: int = 2048  # the longest prompt plus the longest reply, with its reasoning
    context_tokens: int | None = None
    gpu_bytes: tuple[int, ...] | None = None  # one for each GPU
    cpu_bytes: int | None = None
    gpu_layers: int | None = None
    disk: bool = False
    cache_bits: int = 16


@dataclass(frozen=True)
class Usage:
    """In bytes."""

    weights: int = 0
    cache: int = 0
    scratch: int = 0
    runtime: int = 0

    @property
    def total(self) -> int:
        return sum(astuple(self))


@dataclass(frozen=True)
class Plan:
    context_tokens: int
    # The device of each block, in order: GPUs first, then CPU, then DISK.
    blocks: tuple[str, ...]
    # The device of everything else: the embedding, the last norm and the output layer.
    outer: str
    usage: dict[str, Usage]
    free: dict[str, int]

    @property
    def fits(self) -> bool:
        return all(usage.total <= self.free[device] for device, usage in self.usage.items())

    @property
    def is_split(self) -> bool:
        return is_split(self.blocks)

    @property
    def layers(self) -> dict[str, int]:
        return dict(Counter(self.blocks))


def is_split(blocks: Sequence[str]) -> bool:
    """A model on the disk alone is split too, since its outer layers are in main memory."""
    return len(set(blocks)) > 1 or DISK in blocks


def is_gpu(device: str) -> bool:
    return device not in (CPU, DISK)
