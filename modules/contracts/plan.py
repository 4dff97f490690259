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
# Each expert gets only a few of a chunk's tokens, and a GPU has many cores to fill.
EXPERTS_CHUNK_TOKENS, GPU_CHUNK_TOKENS = 512, 1024
# The most positions of one step that have logits of their own.
SCORED_TOKENS = 32
# The most sequences in one step: eight of the API's, and one of the page's.
MAX_SEQUENCES = 9
# Recurrent layers have a state for each of so many sequences, and so many snapshots in main memory.
STATE_SLOTS, SNAPSHOTS = 4, 8
# Sliding layers keep the reply's window, the prompt's, and this many tokens, so that edits need not start over.
REWIND_TOKENS = 2048

# Sliding-window and recurrent layers cannot rewind in llama.cpp, so it copies their state at a few positions near the
# end of each prompt. Left to itself it keeps 32 such context checkpoints, in main memory.
LLAMA_CPP_CHECKPOINTS = 3
# They share one KV cache. A model with such layers gets one slot, since each would have its own state and checkpoints.
LLAMA_CPP_SLOTS = 4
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
    # The experts of so many of the first blocks are on the CPU, although the rest of each is on a GPU.
    cpu_experts: int = 0
    # GPUs that hold the whole model have room for the scratch of GPU_CHUNK_TOKENS.
    has_long_chunks: bool = False
    # How many requests llama.cpp writes at once.
    slots: int = 1

    @property
    def fits(self) -> bool:
        return all(usage.total <= self.free[device] for device, usage in self.usage.items())

    @property
    def is_split(self) -> bool:
        return is_split(self.blocks) or bool(self.cpu_experts)

    @property
    def is_on_gpus_alone(self) -> bool:
        return all(map(is_gpu, self.blocks)) and not self.cpu_experts

    @property
    def layers(self) -> dict[str, int]:
        return dict(Counter(self.blocks))


def is_split(blocks: Sequence[str]) -> bool:
    """A model on the disk alone is split too, since its outer layers are in main memory."""
    return len(set(blocks)) > 1 or DISK in blocks


def chunk_tokens(has_experts: bool, has_long_chunks: bool) -> int:
    """For our own decoder."""
    return GPU_CHUNK_TOKENS if has_long_chunks else EXPERTS_CHUNK_TOKENS if has_experts else CHUNK_TOKENS


def sliding_tokens(window_tokens: int, context_tokens: int) -> int:
    """What a sliding layer of our own decoder keeps."""
    return min(context_tokens, 2 * window_tokens + REWIND_TOKENS)


def is_gpu(device: str) -> bool:
    return device not in (CPU, DISK)
