"""The extensions that are in use. One that fails is named with its cause, and Longtalk goes on."""

import inspect
import logging
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from ..config.paths import Paths
from ..contracts.signal import Signal
from ..conversation.characters import Characters
from ..conversation.store import ChatStore
from .host import Host
from .scripts import BUILT_IN, find_scripts, import_script

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Extension:
    folder: Path
    host: Host
    script: ModuleType | None = None  # None once it is turned off
    params: Mapping[str, Any] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return str(self.params.get("display_name") or self.host.name)


class Extensions:
    """Nothing is imported until `start`, since scripts import Gradio and the model can load meanwhile."""

    def __init__(
        self, names: Sequence[str], paths: Paths, characters: Characters, chats: ChatStore, changed: Signal
    ) -> None:
        self._names, self._user_folder, self._changed = list(dict.fromkeys(names)), paths.extensions, changed
        self._host_for: Callable[[str], Host] = lambda name: Host(name, paths, characters, chats)
        self._started: list[Extension] = []
        self._problems: dict[str, str] = {}

    @property
    def running(self) -> list[Extension]:
        return [extension for extension in self._started if extension.script]

    @property
    def problems(self) -> list[str]:
        """The latest of each extension."""
        return list(self._problems.values())

    def start(self) -> None:
        """Import each, in the order in which they were named, and call its `setup`."""
        scripts = find_scripts([BUILT_IN, self._user_folder])
        self._started, self._problems = [], {}
        for name in self._names:
            if name not in scripts:
                wanted = self._user_folder / name / "script.py"
                self._report(
                    name, f"is not installed: there is no {wanted}. Installed: {', '.join(scripts) or 'none'}."
                )
                continue
            self._started.append(extension := Extension(scripts[name].parent, self._host_for(name)))
            with self.guarding(extension, "while it was imported"):
                extension.script = import_script(scripts[name])
                extension.params = dict(getattr(extension.script, "params", {}))
            self.call(extension, "setup")

    def with_hook(self, hook: str) -> list[Extension]:
        return [extension for extension in self.running if hasattr(extension.script, hook)]

    def call(self, extension: Extension, hook: str, returning: type = object) -> Any:
        """None if it has no such hook, or if the hook fails, which turns the extension off."""
        with self.guarding(extension, f"in {hook}()"):
            if function := getattr(extension.script, hook, None):
                result = function(extension.host) if inspect.signature(function).parameters else function()
                if not isinstance(result, returning | None):
                    raise TypeError(f"it must return {returning.__name__}, not {type(result).__name__}")
                return result
        return None

    def texts(self, hook: str) -> list[str]:
        """What `custom_css` or `custom_js` gives, for each extension that has it."""
        return [text for extension in self.running if (text := self.call(extension, hook, returning=str))]

    @contextmanager
    def guarding(self, extension: Extension, when: str) -> Iterator[None]:
        """For work without which the extension cannot go on."""
        try:
            yield
        except (Exception, SystemExit) as error:
            extension.script = None
            self.report(extension, f"{when} and is turned off", error)

    def report(self, extension: Extension, when: str, error: BaseException) -> str:
        return self._report(extension.host.name, f"failed {when}: {_cause(error, extension.folder)}", error)

    def _report(self, name: str, words: str, error: BaseException | None = None) -> str:
        problem = f"The extension {name} {words} To do without it, take it off the list of extensions in settings.yaml."
        if self._problems.get(name) != problem:
            self._problems[name] = problem
            log.error("%s", problem, exc_info=error)
            self._changed.send()
        return problem


def _cause(error: BaseException, folder: Path) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"it needs the Python package {error.name}, which is not installed."
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).is_relative_to(folder)]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}."
