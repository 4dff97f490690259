"""The backend that the loaders of checkpoints share."""

from collections import deque
from collections.abc import Callable, Iterator
from collections.abc import Sequence as Items
from functools import partial

import torch

from ..contracts.errors import BadModel
from ..contracts.generation import Cancel, Done, Emit, Event, Priority, Request
from ..contracts.models import Adapter, ModelInfo
from .cache.disk_cache import DiskCache
from .model import ShouldStop
from .model_runner import ModelRunner
from .sampling.detokenizer import Vocabulary
from .sampling.logits_processors import Grammars
from .scheduler import Scheduler
from .sequence import NotFinite, Sequence
from .speculative.drafter import Drafter
from .speculative.speculator import Speculator


class TorchBackend:
    """A `BatchingBackend`. Its `generate` and `prefill` step the batch themselves, for whoever has no loop."""

    def __init__(
        self,
        runner: ModelRunner,
        vocabulary: Vocabulary,
        info: ModelInfo,
        *,
        uses_gpu: bool,
        speculate: bool,
        draft: Drafter | None,
        disk: DiskCache | None,
    ) -> None:
        self.info, self.runner = info, runner
        self._vocabulary, self._grammars = vocabulary, Grammars(vocabulary)
        self._speculates, self._draft, self._disk = speculate, draft, disk
        self._uses_gpu, self._has_adapters = uses_gpu, False
        self._scheduler = Scheduler(runner, vocabulary.end_ids, disk)
        self._for_the_draft: Iterator[object] | None = None  # it catches up with the last sequence in idle time

    @torch.inference_mode()
    def set_adapters(self, adapters: Items[Adapter]) -> None:
        """Replies that are under way are finished first."""
        for sequence in self._scheduler.sequences:
            if sequence.is_background:
                sequence.finish("cancelled")
        while self._scheduler.sequences:
            self._scheduler.step(lambda: False)
        self.runner.model.set_adapters(adapters)
        self._has_adapters = bool(adapters)
        self._scheduler.clear()
        if self._disk:
            self._disk.note_adapters(adapters)

    def submit(self, request: Request, cancel: Cancel, emit: Emit) -> None:
        # A GPU rounds differently in steps of different sizes, and those sizes depend on the clock.
        speculates = self._speculates and request.max_new_tokens and not (request.must_repeat and self._uses_gpu)
        speculator_for = partial(Speculator, request.ids, self.runner, self._draft) if speculates else None
        vocabulary = (self._vocabulary, self._grammars, self.runner.vocabulary_size)
        self._scheduler.add(Sequence(request, cancel, partial(self._relay, emit), *vocabulary, speculator_for))

    def submit_prefill(self, ids: list[int], cancel: Cancel, only_if_room: bool, end: Callable[[bool], None]) -> None:
        blocks, request = self.runner.blocks, Request(ids, 0, priority=Priority.BACKGROUND)
        if not (ids and self.runner.model.has_cache and max(ids) < self.runner.vocabulary_size):
            return end(False)
        if only_if_room and not blocks.has_room_beside_the_limits(len(ids)):
            return end(blocks.match(ids).cached_tokens == len(ids))

        def emit(event: Event | Exception) -> None:
            if isinstance(event, Done | Exception):
                end(event == Done("length"))

        return self.submit(request, cancel, emit)

    @torch.inference_mode()
    def step(self, has_news: ShouldStop) -> bool:
        if sequences := self._scheduler.sequences:
            self._for_the_draft = self._draft.prefill(sequences[0].ids) if self._draft else None
            self._scheduler.step(has_news)
            return True
        is_saving = self._disk and self._disk.save_more()
        return bool(is_saving or (self._for_the_draft and next(self._for_the_draft, None) is not None))

    def generate(self, request: Request, cancel: Cancel) -> Iterator[Event]:
        events, dropped = deque[Event | Exception](), _Either(cancel)
        self.submit(request, dropped, events.append)
        try:
            event: Event | Exception | None = None
            while not isinstance(event, Done):
                while not events:
                    self.step(lambda: False)
                if isinstance(event := events.popleft(), Exception):
                    raise event
                yield event
        finally:
            dropped.is_dropped = True

    def prefill(self, ids: list[int], cancel: Cancel, only_if_room: bool = False) -> bool:
        results: list[bool] = []
        self.submit_prefill(ids, cancel, only_if_room, results.append)
        while not results:
            self.step(lambda: False)
        return results[0]

    def _relay(self, emit: Emit, event: Event | Exception) -> None:
        if isinstance(event, NotFinite):
            cause = (
                "a LoRA that is damaged or weighted too highly, so lower its weight or remove it"
                if self._has_adapters
                else "a wrong rope setting or damaged weights, so clear the rope settings or download the model again"
            )
            event = BadModel(f"The model computed values that are not numbers; the likely cause is {cause}.")
        emit(event)


class _Either:
    def __init__(self, cancel: Cancel) -> None:
        self._cancel, self.is_dropped = cancel, False

    def is_set(self) -> bool:
        return self.is_dropped or self._cancel.is_set()
