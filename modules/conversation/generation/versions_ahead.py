"""For a user who regenerates: writes the next version of the newest reply while they read."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import psutil

from ...config.store import SettingsStore
from ...runtime.models import Models
from ...runtime.reply import WrittenAhead
from ..hooks import Hooks, ReplyHooks
from .generation import Generation

# A user who goes on at once has no use for it.
PAUSE_SECONDS = 1
POWER_POLL_SECONDS = 5


@dataclass
class _Version:
    """Also its own Cancel."""

    chat_id: str
    reply: WrittenAhead
    is_valid: Callable[[], bool]  # the model is the one that wrote it
    is_wanted: Callable[[], bool]
    stopped: threading.Event = field(default_factory=threading.Event)

    def is_set(self) -> bool:
        return self.stopped.is_set() or not (self.is_valid() and self.is_wanted())


class VersionsAhead:
    """At most one, which is held in memory alone."""

    def __init__(self, models: Models, settings: SettingsStore, hooks: Hooks) -> None:
        # For each browser tab, which chat it shows: none while it is hidden.
        self.viewers: set[Callable[[], str | None]] = set()
        self._models, self._settings, self._hooks = models, settings, hooks
        self._regenerated: set[str] = set()
        self._version: _Version | None = None
        self._lock = threading.Lock()
        self._is_plugged_in, self._next_look = True, 0.0

    def take(self, chat_id: str) -> WrittenAhead | None:
        """The user has asked for another version."""
        self._regenerated.add(chat_id)
        version = self._replace(None)
        return version.reply if version and version.chat_id == chat_id and version.is_valid() else None

    def drop(self) -> None:
        self._replace(None)

    def write_after(self, chat_id: str, generation: Generation) -> None:
        """Returns at once."""
        model, settings, loras = generation.model, self._settings.current, self._models.status.loras
        is_fruitless = settings.seed >= 0 or self._hooks.steer_replies
        if chat_id not in self._regenerated or model.loader == "remote" or is_fruitless:
            return

        def is_valid() -> bool:
            return self._models.status.model is model and self._models.status.loras == loras

        def is_wanted() -> bool:
            is_seen = any(shown() == chat_id for shown in self.viewers.copy())
            return settings.write_ahead and self._settings.current == settings and is_seen and self._has_power()

        plan = replace(generation, hooks=ReplyHooks(generation.hooks.context)).plan()
        version = _Version(chat_id, WrittenAhead(model.process.generate, model.format, plan), is_valid, is_wanted)
        self._replace(version)

        def write() -> None:
            if not (version.stopped.wait(PAUSE_SECONDS) or version.is_set()):
                version.reply.write(version)

        threading.Thread(target=write, daemon=True).start()

    def _replace(self, version: _Version | None) -> _Version | None:
        with self._lock:
            earlier, self._version = self._version, version
        if earlier:
            earlier.stopped.set()
        return earlier

    def _has_power(self) -> bool:
        if (now := time.monotonic()) >= self._next_look:
            battery = psutil.sensors_battery()
            self._is_plugged_in = not battery or battery.power_plugged is not False
            self._next_look = now + POWER_POLL_SECONDS
        return self._is_plugged_in
