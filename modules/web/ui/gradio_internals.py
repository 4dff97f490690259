"""All that the server uses of Gradio's undocumented parts. Its tests fail when they move."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gradio as gr


class WatchedBlocks(gr.Blocks):
    """Gradio would show a fault in an event handler as the bare word "Error", or not at all."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._on_fault: dict[Any, Callable[[Exception], None]] = {}

    @contextmanager
    def watching(self, on_fault: Callable[[Exception], None]) -> Iterator[None]:
        """`on_fault` hears what the handlers that are added meanwhile raise, and may raise something else."""
        earlier = set(self.fns.values())
        yield
        for handler in set(self.fns.values()) - earlier:
            handler.queue = True  # without the queue, Gradio drops the words of a gr.Error
            self._on_fault[handler] = on_fault

    async def call_function(self, block_fn: Any, *arguments: Any, **named: Any) -> Any:
        try:
            return await super().call_function(block_fn, *arguments, **named)
        except Exception as error:
            if block_fn in self._on_fault:
                self._on_fault[block_fn](error)
            raise


def poll_queue_slowly(page: gr.Blocks) -> None:
    """Left alone, Gradio looks at its empty queue a thousand times a second, on the cores that write the reply."""
    page._queue.sleep_when_free, page._queue.progress_update_sleep_when_free = 0.05, 0.2
