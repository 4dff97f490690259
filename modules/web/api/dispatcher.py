"""Where every request to the API is served: it waits in the request queue, gets its model, and is written."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from ...config.paths import is_plain_name
from ...contracts.errors import BadInput
from ...contracts.generation import ScoredPrompt
from ...conversation.generation.generation import Generation, GenerationEvent, Rewritten
from ...runtime.models import LoadedModel
from ...runtime.reply import Finished
from ..services import Services
from .side_by_side import side_by_side

MAX_WAITING = 64


class Dispatcher:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._requests: dict[threading.Event, str] = {}  # each request's own Stop, and its name if it gave one
        self._under_way: set[threading.Event] = set()
        self._tokenizing = ThreadPoolExecutor(max_workers=2)

    @contextmanager
    def acquire(self, cancel: threading.Event, model_name: str | None = None, key: str = "") -> Iterator[LoadedModel]:
        """No other request can switch models meanwhile. A name that is no model of ours means the loaded one."""
        models = self._services.models

        def must_switch() -> bool:
            return bool(model_name and self._is_another(model_name))

        self._requests[cancel] = key
        try:
            with models.queue.turn(cancel, MAX_WAITING, is_exclusive=must_switch):
                self._under_way.add(cancel)
                model = models.switch_to(model_name) if model_name and must_switch() else models.require()
                models.queue.share(cancel)
                yield model
        finally:
            self._under_way.discard(cancel)
            del self._requests[cancel]

    async def without_queueing[T](self, tokenize: Callable[[LoadedModel], T]) -> T:
        """It may wait for a model to load, so it takes none of the threads that the page needs."""
        return await asyncio.wrap_future(self._tokenizing.submit(lambda: tokenize(self._services.models.require())))

    def events(self, generation: Generation, cancel: threading.Event) -> Iterator[GenerationEvent]:
        """What was sent cannot be taken back, so a reply that may be rewritten is held, and loses what was replaced."""
        if cancel.is_set():  # neither the worker nor an extension hears of a request's later generations
            yield Finished("cancelled", len(generation.prompt.ids), 0, 0)
            return
        if not self._services.hooks.rewrite_replies:
            yield from (event for event in generation.run(cancel) if not isinstance(event, Rewritten))
            return
        held: list[GenerationEvent] = []
        for event in generation.run(cancel):
            if isinstance(event, Rewritten):
                held = [kept for kept in held if isinstance(kept, ScoredPrompt)]
            held.append(event)
        yield from held

    def all_events(
        self, generations: Sequence[Generation], cancel: threading.Event
    ) -> Iterator[tuple[int, GenerationEvent]]:
        """Each with the index of its generation."""
        streams = [self.events(generation, cancel) for generation in generations]
        return side_by_side(streams, self._services.models.queue.width, cancel)

    def stop(self, key: str) -> None:
        for cancel, name in self._requests.copy().items():
            if name == key:
                cancel.set()

    def stop_current(self, *, only_if_named: bool = False) -> None:
        """The page's chats are not the API's to stop."""
        for cancel in self._under_way.copy():
            if self._requests.get(cancel) or not only_if_named:
                cancel.set()

    def listed_model(self, name: str) -> str:
        """A caller may name neither a path nor anything that would be downloaded."""
        if not self._is_listed(name):
            raise BadInput(
                f"There is no model named {name} in the model folders; /v1/models lists those that there are."
            )
        return name

    def _is_another(self, name: str) -> bool:
        status = self._services.models.status
        return name != (status.loading or (status.model and status.model.name)) and self._is_listed(name)

    def _is_listed(self, name: str) -> bool:
        library = self._services.library
        # Most names are a client's default, which `find` rules out without listing the folders.
        return is_plain_name(name) and library.find(name) is not None and name in library.models()
