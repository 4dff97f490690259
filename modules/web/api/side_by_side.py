"""Runs a request's choices at the same time, so that the model can write them in one batch."""

import queue
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor


def side_by_side[T](streams: Sequence[Iterator[T]], at_once: int, cancel: threading.Event) -> Iterator[tuple[int, T]]:
    """Their items as they come, each with its stream's index. If one fails, or the reader leaves, `cancel` is set."""
    if min(at_once, len(streams)) == 1:
        yield from ((index, item) for index, stream in enumerate(streams) for item in stream)
        return
    items = queue.SimpleQueue[tuple[int, T] | Future[None]]()

    def drain(index: int) -> None:
        for item in streams[index]:
            items.put((index, item))

    with ThreadPoolExecutor(at_once) as threads:
        for index in range(len(streams)):
            threads.submit(drain, index).add_done_callback(items.put)
        try:
            for _ in streams:
                while not isinstance(item := items.get(), Future):
                    yield item
                item.result()
        except BaseException:
            cancel.set()
            raise
