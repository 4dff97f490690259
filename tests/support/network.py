"""A bad connection between a browser and a server on this computer."""

import asyncio
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


class SlowLink:
    """A proxy that holds back every byte for `delay_seconds`, and can be cut."""

    def __init__(self, url):
        self.delay_seconds = 0
        self._port, self._is_down, self._tasks = urlsplit(url).port, False, set()
        self._thread = threading.Thread(target=asyncio.run, args=(self._serve(),))
        self._started = threading.Event()

    def __enter__(self):
        self._thread.start()
        self._started.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._ended.set)
        self._thread.join()

    @contextmanager
    def down(self):
        self._is_down = True
        self._loop.call_soon_threadsafe(self._hang_up)
        try:
            yield
        finally:
            self._is_down = False

    async def _serve(self):
        self._loop, self._ended = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        self._started.set()
        await self._ended.wait()
        server.close()
        self._hang_up()

    def _hang_up(self):
        while self._tasks:
            self._tasks.pop().transport.abort()

    async def _connect(self, from_browser, to_browser):
        with suppress(OSError, asyncio.CancelledError):
            if not self._is_down:
                from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
                self._tasks |= {to_browser, to_server}
                await asyncio.gather(self._relay(from_browser, to_server), self._relay(from_server, to_browser))
        to_browser.close()

    async def _relay(self, reader, writer):
        async def deliver():
            while (packet := await on_the_way.get()) and not writer.is_closing():
                await asyncio.sleep(packet[0] - time.monotonic())
                writer.write(packet[1])
            writer.close()

        on_the_way = asyncio.Queue()
        delivery = asyncio.create_task(deliver())
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                on_the_way.put_nowait((time.monotonic() + self.delay_seconds, data))
        on_the_way.put_nowait(None)
        await delivery
