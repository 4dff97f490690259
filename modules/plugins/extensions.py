"""The extensions that are in use. One that fails is named with its cause, and Longtalk goes on."""

import inspect
import logging
import shutil
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from ..config.paths import Paths
from ..config.store import SettingsStore
from ..contracts.errors import NoModel, PromptTooLong
from ..contracts.signal import Signal
from ..conversation.storage.erasure import Erased
from .host import Host
from .params import SavedParams
from .scripts import BUILT_IN, Script, find_scripts, import_script

log = logging.getLogger(__name__)

# (the extension's name, where its warnings go)
HostFor = Callable[[str, Callable[[str], object]], Host]


@dataclass(eq=False)
class Extension:
    host: Host
    script: ModuleType | None = None  # None once it is turned off
    params: dict[str, Any] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return str(self.params.get("display_name") or self.host.name)

    def label_of(self, param: str) -> tuple[str, str]:
        """And its line of help. A script may have a `labels` of its own that means something else."""
        match getattr(self.script, "labels", None):
            case dict(labels) if isinstance(pair := labels.get(param), tuple) and len(pair) == 2:
                return str(pair[0]), str(pair[1])
        return param.replace("_", " ").capitalize(), ""


class Extensions:
    def __init__(self, paths: Paths, settings: SettingsStore, host_for: HostFor, changed: Signal) -> None:
        self._user_folder, self._settings, self._host_for, self._changed = paths.extensions, settings, host_for, changed
        self._derived = paths.derived
        self._started: list[Extension] = []
        self._problems: dict[str, str] = {}
        self._starting = threading.Lock()

    @property
    def installed(self) -> dict[str, Script]:
        return find_scripts([BUILT_IN, self._user_folder])

    @property
    def running(self) -> list[Extension]:
        return [extension for extension in self._started if extension.script]

    @property
    def in_use(self) -> list[str]:
        """The names of those that are loaded and working."""
        return [extension.host.name for extension in self.running]

    @property
    def problems(self) -> list[str]:
        """The latest of each extension."""
        return list(self._problems.values())

    def dismiss_problems(self) -> None:
        self._problems = {}
        self._changed.send()

    def use(self, names: Sequence[str]) -> None:
        """Make these the extensions in use, in this order, and remember those that are installed."""
        with self._starting:
            names, scripts, known = list(dict.fromkeys(names)), self.installed, self._settings.current.extensions
            if (lasting := [name for name in names if name in scripts or name in known]) != known:
                self._settings.update(extensions=lasting)
            before = {extension.host.name: extension for extension in self._started}
            self._problems = {name: problem for name, problem in self._problems.items() if name in names}
            self._started = [before.pop(name) if name in before else self._start(name, scripts) for name in names]
        for extension in before.values():
            self._turn_off(extension)
        self._changed.send()

    def reset_params(self, name: str) -> None:
        """Forget the extension's saved params, and start it afresh if it is ticked, even if it had failed."""
        with self._starting:
            scripts = self.installed
            others = tuple(f"{other}-" for other in scripts if other.startswith(f"{name}-"))
            saved = self._settings.params
            self._settings.reset_params(
                key for key in saved if key.startswith(f"{name}-") and not key.startswith(others)
            )
            self._problems.pop(name, None)
            for index, extension in enumerate(self._started):
                if extension.host.name == name:
                    self._turn_off(extension)
                    self._started[index] = self._start(name, scripts)
        self._changed.send()

    def erase(self, erased: Erased) -> None:
        """An extension that is off, or fails at it, loses all that it has derived from messages."""
        for extension in self.running:
            with self.guarding(extension, "while it erased"):
                for forget in extension.host.erasers:
                    forget(erased)
        told = {extension.host.name for extension in self.running if extension.host.erasers}
        for folder in self._derived.glob("*"):
            for file in () if folder.name in told else folder.glob("*"):
                with suppress(OSError):
                    shutil.rmtree(file) if file.is_dir() else file.unlink()

    def close(self) -> None:
        for extension in self._started:
            self._turn_off(extension)

    def with_hook(self, *hooks: str) -> list[Extension]:
        return [extension for extension in self.running if any(hasattr(extension.script, hook) for hook in hooks)]

    def call(self, extension: Extension, hook: str, *arguments: Any, returning: type = object, **named: Any) -> Any:
        """None if it has no such hook, or if the hook fails, which turns the extension off."""
        with self.guarding(extension, f"in {hook}()"):
            if function := getattr(extension.script, hook, None):
                result = _call_with_what_it_takes(function, arguments or (extension.host,), named)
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
            if extension.script and extension in self._started and isinstance(error, NoModel | PromptTooLong):
                raise  # it asked for something that Longtalk would have failed at too
            self._turn_off(extension)
            self.report(extension, f"{when} and is turned off", error)

    def report(self, extension: Extension, when: str, error: BaseException) -> str:
        return self._report(extension.host.name, f"failed {when}: {_cause(error, extension.host.name)}", error)

    def _start(self, name: str, scripts: dict[str, Script]) -> Extension:
        extension = Extension(self._host_for(name, lambda words: self._report(name, f"says: {words}")))
        if name not in scripts:
            wanted = self._user_folder / name / "script.py"
            self._report(name, f"is not installed: there is no {wanted}. Installed: {', '.join(scripts) or 'none'}.")
            return extension
        with self.guarding(extension, "while it was imported"):
            script = extension.script = import_script(scripts[name])
            validate = getattr(script, "validate_params", lambda _: None)
            params = SavedParams(name, getattr(script, "params", {}), self._settings, validate)
            extension.params = vars(script)["params"] = params
            for key, refusal in params.refusals.items():
                self._report(name, f"uses its default in place of the saved {name}-{key}: {refusal}")
        self.call(extension, "setup")
        return extension

    def _turn_off(self, extension: Extension) -> None:
        extension.script = None
        try:
            extension.host.close()
        except Exception as error:
            self.report(extension, "while it was closed", error)

    def _report(self, name: str, words: str, error: BaseException | None = None) -> str:
        problem = f"The extension {name} {words} To do without it, untick it in the Extensions tab."
        if self._problems.get(name) != problem:
            self._problems[name] = problem
            log.error("%s", problem, exc_info=error)
            self._changed.send()
        return problem


def _call_with_what_it_takes(function: Callable[..., Any], arguments: Sequence[Any], named: dict[str, Any]) -> Any:
    """Hooks have gained and lost parameters over the years. Those that `named` lacks are filled in order."""
    rest, values, keywords, named = iter(arguments), list[Any](), dict[str, Any](), dict(named)
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            values += rest
        elif parameter.kind is parameter.VAR_KEYWORD:
            keywords |= named
        elif parameter.kind is parameter.KEYWORD_ONLY:
            keywords[name] = named.pop(name, parameter.default)
        else:
            values.append(named.pop(name) if name in named else next(rest, parameter.default))
    return function(*values, **keywords)


def _cause(error: BaseException, extension: str) -> str:
    if isinstance(error, ModuleNotFoundError) and not str(error.name).startswith(("modules", "extensions")):
        return f"it needs the Python package {error.name}, which is not installed."
    frames = [(Path(frame.filename), frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    locations = [f" ({file.name}, line {line})" for file, line in frames if extension in file.parts]
    return f"{type(error).__name__}: {error}{''.join(locations[-1:])}."
