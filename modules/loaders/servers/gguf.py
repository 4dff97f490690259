"""GGUF files, on a llama.cpp server of our own."""

import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...contracts.errors import Cancelled
from ...contracts.generation import Cancel, Done, Event, Request
from ...contracts.gguf.vocabulary import templates_of
from ...contracts.models import Backend, ModelSpec, Progress, Report, Tokenizer
from .llama_client import LlamaClient, context_tokens, served_template
from .llama_server import LlamaServer
from .llama_slots import Slots


def load(spec: ModelSpec, report: Report) -> tuple[Tokenizer, Backend]:
    report(Progress("Starting llama.cpp"))
    model = GgufModel(spec)
    return model, model


class GgufModel(LlamaClient):
    """The server's context is as large as the user's limits need, and follows them when they move."""

    def __init__(self, spec: ModelSpec) -> None:
        self._server = LlamaServer(spec)
        self._restarting = threading.Lock()
        longest = int(
            spec.metadata.get("context_length", spec.memory_options.reserve_tokens) * spec.rope.context_factor
        )
        longest = min(longest, spec.plan.context_tokens if spec.plan else spec.memory_options.context_tokens or longest)
        # llama.cpp keeps one position free, and counts a reply that fills the rest as too long.
        self._capacity = min(spec.memory_options.reserve_tokens + 1, longest)
        self._reserve_tokens = spec.memory_options.reserve_tokens
        self._server.start(self._capacity)
        if (granted := context_tokens(self._server.http)) < self._capacity:
            longest = self._capacity = granted
        source, tool_use = templates_of(spec.metadata)
        template = replace(served_template(self._server.http), source=source, tool_use_source=tool_use)
        super().__init__(self._server.http, longest, self._server.device, template)
        self.info = replace(self.info, parallel=self._server.slots)
        self._slots = Slots(self._server.slots, lambda: self._capacity)

    def generate(self, request: Request, cancel: Cancel) -> Iterator[Event]:
        def prepare_server() -> None:
            with self._restarting:
                self._resize_for(request)
                self._revive()

        try:
            with self._slots.taken(request, cancel, when_alone=prepare_server) as slot:
                yield from self._generate(request, cancel, id_slot=slot)
        except Cancelled:
            yield Done("cancelled")

    def prefill(self, ids: list[int], cancel: Cancel, only_if_room: bool = False) -> bool:
        """Its KV cache is no larger than the limits need, so it has no room for a second prompt."""
        if only_if_room or not 0 < len(ids) < self._capacity - 1:
            return False
        *_, done = self.generate(Request(ids, max_new_tokens=1), cancel)
        return done != Done("cancelled")

    def _resize_for(self, request: Request) -> None:
        """A restart costs a load and the KV cache, so the context shrinks only when the user's limits fall far."""
        reserve, longest = request.reserve_tokens or self._reserve_tokens, self.info.context_tokens
        needed = min(len(request.ids) + request.max_new_tokens + 1, longest)
        # A reply that is longer than the limits allow for gets room beside the longest prompt too, as its chat grows.
        wanted = min(reserve + 1 if needed <= reserve + 1 else max(needed, reserve + request.max_new_tokens), longest)
        if needed > self._capacity or (reserve < self._reserve_tokens and wanted < self._capacity * 3 // 4):
            self._server.start(wanted)
            self._capacity = wanted
        self._reserve_tokens = reserve

    def _post(self, path: str, **body: Any) -> Any:
        with self._restarting:
            self._revive()
            return super()._post(path, **body)

    def _revive(self) -> None:
        """After a crash, or a larger context that did not fit."""
        if not self._server.is_running:
            self._server.start(self._capacity)
