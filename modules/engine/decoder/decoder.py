"""Records the forward pass for a few sizes of batch, and replays the smallest that a step fits in."""

import sys
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import torch

from ...contracts.architecture import Architecture, DraftHead
from ...contracts.models import Adapter
from ...contracts.plan import MAX_SEQUENCES, SCORED_TOKENS
from ...kernels.batch import Batch, Span
from ...kernels.cpu.numba_ops import NumbaOps
from ...kernels.ops import Ops
from ...kernels.program import Program, Replay, Scratch
from ...kernels.torch_ops import TorchOps
from ..cache.paged_storage import PagedStorage
from ..model import Interrupted, ShouldStop
from ..placement import Device, Placement
from ..rope import Ropes
from .adapters import read_deltas
from .forward import Forward, Rows
from .operations import Operations
from .weights import Weights

# A GPU's kernels are tiled for their batch, and skip the rows that are not in use. The CPU's fit any batch.
GPU_BATCH_TOKENS = (1, SCORED_TOKENS, 256)
# What 16-bit arithmetic may change in a deep model's logits.
TOLERANCE = 0.1
PROBE_TOKENS = range(5, 45)
# Among the recordings, which go by their size.
HEAD = 0


class Recording(NamedTuple):
    replay: Replay
    batches: list[tuple[Batch, Rows]]
    results: Sequence[torch.Tensor]


class Decoder:
    has_cache = resumes_in_chunks = True

    def __init__(
        self,
        architecture: Architecture,
        weights: Weights,
        ropes: Ropes,
        placement: Placement,
        storage: PagedStorage,
        chunk_tokens: int,
    ) -> None:
        self.architecture, self.weights, self.storage, self.chunk_tokens = architecture, weights, storage, chunk_tokens
        self.vocabulary_size = architecture.output.outputs
        self._ropes, self.placement = ropes, placement
        self.long_rope_tokens, self.checks_trees = ropes.long_rope_tokens, not storage.is_recurrent
        # A step that is all on GPUs is short, and is launched at once.
        self.is_interruptible = not all(device.is_gpu for device in placement.devices)
        self._should_stop: ShouldStop | None = None
        self.head: DraftHead | None = None
        self.hidden: torch.Tensor | None = None
        smaller = GPU_BATCH_TOKENS if placement.outer.is_gpu else (SCORED_TOKENS,)
        self._sizes = [*(size for size in smaller if size < chunk_tokens), chunk_tokens]
        self.kinds_of_ops: dict[Device, type[Ops]] = {device: device.fastest_ops() for device in placement.devices}
        self.scratch = {device: Scratch(device.where) for device in placement.devices}
        self._recordings: dict[int, Recording] = {}
        storage.transposes_keys = NumbaOps in self.kinds_of_ops.values()
        storage.before_moving = self._recordings.clear

    def step(self, spans: Sequence[Span], should_stop: ShouldStop | None = None) -> torch.Tensor:
        """The logits of each span's scored tokens, in turn."""
        rows, scored = sum(len(span.tokens) for span in spans), sum(span.scored for span in spans)
        if rows > self.chunk_tokens or scored > SCORED_TOKENS:
            raise ValueError(f"A step has at most {self.chunk_tokens} tokens, and scores {SCORED_TOKENS} of them.")
        self._should_stop = should_stop
        logits, hidden = self._replay(next(size for size in self._sizes if size >= rows), spans)
        self.hidden = _copied(hidden[:scored]) if self.head else None
        return _copied(logits[:scored])

    def guess(self, span: Span, hidden: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The draft head's logits after the span's one token, which was picked from `hidden`; and its own state."""
        assert self.head
        self._head_input.copy_(hidden)
        logits, hidden, *of_clusters = (_copied(result[0]) for result in self._replay(HEAD, [span]))
        if clusters := self.head.clusters:
            ordering = self.weights.on_cpu(clusters.ordering).numpy().reshape(clusters.centroids.outputs, -1)
            tokens = ordering[of_clusters[0].topk(clusters.used).indices.numpy()]
            kept = logits.numpy()[tokens]
            logits.numpy().fill(-torch.inf)
            logits.numpy()[tokens] = kept
        return logits, hidden

    def add_head(self, head: DraftHead, weights: Weights) -> None:
        """Before the warmup."""
        self.head, outer = head, self.placement.outer.where
        self._head_input = torch.zeros(1, self.architecture.hidden_size, device=outer)
        self.weights.add(weights)
        if attention := head.layers[0].attention:
            self.storage.add_head(len(self.architecture.layers), attention, self.architecture.hidden_size, outer)

    def use_long_rope(self, is_long: bool) -> None:
        self._ropes.is_long = is_long
        self._recordings.clear()

    def set_adapters(self, adapters: Sequence[Adapter]) -> None:
        deltas = [delta for adapter in adapters for delta in read_deltas(adapter, self.architecture, self.placement)]
        self._recordings.clear()
        self.weights.set_deltas(deltas)

    def warm_up(self, capacity: int) -> None:
        if any(device.is_gpu and kind is not TorchOps for device, kind in self.kinds_of_ops.items()):
            self._check_gpu_kernels(capacity)
        self._record_all()

    def _check_gpu_kernels(self, capacity: int) -> None:
        """They meet more kinds of GPU and driver than can be tested, so they are tried on the user's own."""
        fast = self.kinds_of_ops
        plain = {device: TorchOps if device.is_gpu else kind for device, kind in fast.items()}
        try:
            self._record_all()
            actual = self._probe(capacity)  # first, while the cache holds nothing that could stand in for its writes
            self._use(plain)
            expected = self._probe(capacity)
            # Rounding may send a row to another expert, so one row in a step may differ.
            errors = [((a - e).norm(dim=1) / e.norm(dim=1)).median() for a, e in zip(actual, expected, strict=True)]
            error = float(torch.stack(errors).max())
            fault = (
                None
                if error < TOLERANCE or not torch.cat(expected).isfinite().all()
                else f"they are off by {error:.0%}"
            )
        except torch.OutOfMemoryError:
            raise
        except Exception as failure:  # no C compiler, a GPU that is too old, a driver that is
            fault = repr(failure).partition("\n")[0][:200]
        self._use(plain if fault else fast)
        if fault:
            print(f"The fast kernels do not work on this GPU ({fault}), so slower ones are used.", file=sys.stderr)
        torch.cuda.empty_cache()

    def _probe(self, capacity: int) -> list[torch.Tensor]:
        """Logits of a prefill, of a step with guesses, and of single tokens."""
        ids = [token % self.vocabulary_size for token in PROBE_TOKENS][: min(capacity, self.chunk_tokens)]
        self.storage.copy_state(None, 0)
        ends = [0, *(len(ids) - left for left in (6, 3, 2, 1, 0))]
        steps = [
            self.step([Span.in_order(ids[start:end], start, min(3, end - start))]) for start, end in pairwise(ends)
        ]
        return [*steps[:2], torch.cat(steps[2:])]

    def _check_for_stop(self) -> None:
        if self._should_stop and self._should_stop():
            raise Interrupted

    def _use(self, kinds_of_ops: dict[Device, type[Ops]]) -> None:
        self.kinds_of_ops = kinds_of_ops
        self._recordings.clear()

    def _replay(self, size: int, spans: Sequence[Span]) -> Sequence[torch.Tensor]:
        if size not in self._recordings:
            self._recordings[size] = self._record(size)
        replay, batches, results = self._recordings[size]
        for batch, rows in batches:
            batch.fill(spans, *rows)
        replay()
        return results

    def _record_all(self) -> None:
        for size in (*reversed(self._sizes), *[HEAD] * bool(self.head)):
            self._recordings[size] = self._record(size)

    def _record(self, size: int) -> Recording:
        program, batches = Program(), list[tuple[Batch, Rows]]()

        @cache
        def operations(device: Device, rows: Rows) -> Operations:
            capacity = max(1, min(size, SCORED_TOKENS) if rows.only_scored else size)
            batch = Batch(capacity, min(capacity, MAX_SEQUENCES), self.storage.capacity, device.where)
            batches.append((batch, rows))
            dtype = (
                torch.float32 if self.architecture.overflows_float16 and device.dtype == torch.float16 else device.dtype
            )
            ops = self.kinds_of_ops[device](batch, program, self.scratch[device], dtype)
            return Operations(ops, self.weights, self._ropes)

        def pause() -> None:
            if self.is_interruptible and size > SCORED_TOKENS:
                program.add(self._check_for_stop)

        forward = Forward(self.architecture, self.placement, self.storage, operations, pause)
        results = (
            forward.guess(self.head, self._head_input) if self.head and size == HEAD else forward.logits(self.head)
        )
        for scratch in self.scratch.values():
            scratch.release()
        return Recording(program.compile(), batches, results)


def _copied(result: torch.Tensor) -> torch.Tensor:
    """To main memory. In NumPy, because torch would wake its own threads, which then spin on the kernels' cores."""
    return torch.from_numpy(result.numpy().copy()) if result.is_cpu else result.cpu()
