"""A worker and the programs that it has started, such as llama.cpp, measured and ended as one."""

import subprocess
import time
from contextlib import suppress

import psutil

# Giving back gigabytes takes a moment.
EXIT_SECONDS = 10


class ProcessTree:
    """On Windows, `root` only launches the real Python."""

    def __init__(self, root: subprocess.Popen[bytes]) -> None:
        self._root = root
        self._known: set[psutil.Process] = set()
        self._worker: set[psutil.Process] = set()  # without the programs that it has started

    def note_members(self) -> None:
        """A root that has died no longer has children to ask for, so they are noted while it lives."""
        self._known = self._living()
        with suppress(psutil.Error):
            arguments = psutil.Process(self._root.pid).cmdline()[1:]
            self._worker = {process for process in self._known if process.cmdline()[1:] == arguments}

    def private_bytes(self) -> int:
        """Without mapped libraries, which count as free memory."""
        with suppress(psutil.Error):
            sizes = [process.memory_info() for process in self._living()]
            return sum(size.rss - getattr(size, "shared", 0) for size in sizes)
        return 0

    def worker_bytes(self) -> int:
        with suppress(psutil.Error):
            return sum(process.memory_info().rss for process in self._worker)
        return 0

    def worker_cpu_seconds(self) -> float:
        with suppress(psutil.Error):
            return sum(sum(process.cpu_times()[:2]) for process in self._worker)
        return 0

    def cpu_seconds(self) -> float:
        with suppress(psutil.Error):
            return sum(sum(process.cpu_times()[:2]) for process in self._living())
        return 0

    def kill(self) -> None:
        self._known = self._known | self._living()
        for process in self._known:
            with suppress(psutil.Error):
                process.kill()
        self._root.kill()

    def wait(self) -> None:
        """After `kill`. psutil's own wait would last until somebody has collected each process."""
        for process in self._known:
            deadline = time.monotonic() + EXIT_SECONDS
            with suppress(psutil.Error):
                while process.is_running() and process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                    time.sleep(0.01)

    def _living(self) -> set[psutil.Process]:
        with suppress(psutil.Error):
            if self._root.poll() is None:
                root = psutil.Process(self._root.pid)
                return {root, *root.children(recursive=True)}
        return set()
