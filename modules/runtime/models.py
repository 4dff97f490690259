"""Loads, switches and unloads models, one at a time, while the app stays up."""

import logging
import threading
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ..catalog.download import download
from ..catalog.source import HubSource
from ..catalog.verdict import Verdict
from ..contracts.errors import BadModel, Cancelled, LongtalkError, NoModel, OutOfMemory, WorkerFault, in_words
from ..contracts.models import ModelInfo, ModelSpec, Progress
from ..contracts.signal import Signal
from .chat_format import ChatFormat
from .line import Line
from .process import Launch, ModelProcess
from .read_ahead import ReadAhead
from .recovery import Recovery
from .specs import Specs

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class LoadedModel:
    spec: ModelSpec
    summary: str
    process: ModelProcess
    format: ChatFormat
    ahead: ReadAhead
    line: Line
    recovery: Recovery

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def loader(self) -> str:
        return self.spec.loader

    @property
    def info(self) -> ModelInfo:
        return self.process.info


@dataclass(frozen=True)
class Status:
    """During a download the old model goes on answering, so `model` and `loading` may both be set."""

    model: LoadedModel | None = None
    loras: dict[str, float] = field(default_factory=dict)
    loading: str | None = None
    progress: Progress | None = None
    problem: str | None = None
    asleep: str | None = None  # a model that was unloaded for being idle, and comes back when it is needed

    @property
    def name(self) -> str | None:
        """Of the model that would answer."""
        return self.model.name if self.model else self.asleep


class Models:
    def __init__(self, specs: Specs, launch: Launch, changed: Signal) -> None:
        self.status, self.line = Status(), Line()
        self._specs, self._launch, self._changed = specs, launch, changed
        self._library = specs.library
        self._settled = threading.Condition()
        # Set once a later load or unload has taken over from the one under way.
        self._superseded = threading.Event()
        # Held while a worker starts or ends, so that two models are never in memory together.
        self._switching = threading.Lock()
        self._closed, self._recovery_asleep = threading.Event(), Recovery()
        if seconds := specs.flags.idle_timeout:
            threading.Thread(target=self._sleep_when_idle, args=(seconds,), daemon=True).start()

    def require(self) -> LoadedModel:
        """The loaded model. If there is none but one is on its way, wait for it."""
        with self._settled:
            self.line.note_use()
            if self.status.asleep and not self.status.loading:
                self.load(self.status.asleep, self._recovery_asleep)
            self._settled.wait_for(lambda: self.status.model or not self.status.loading)
            if self.status.model is None:
                raise NoModel(self.status.problem or "No model is loaded; choose one in the Model tab.")
            return self.status.model

    def switch_to(self, name: str, *, afresh: bool = False) -> LoadedModel:
        """Load this model if it is another, or `afresh`, and wait for it. Nothing is downloaded."""
        name = self._library.own_name(name)
        with self._settled:
            old = self.status.model if afresh else None
            if afresh or name not in (self.status.model and self.status.model.name, self.status.loading):
                self.load(name, may_download=False)
            self._settled.wait_for(lambda: not self.status.loading)
            if not (model := self.status.model) or model.name != name or model is old:
                raise NoModel(self.status.problem or f"Another model was chosen while {name} loaded; ask again.")
            return model

    def load(self, name: str, recovery: Recovery | None = None, *, may_download: bool = True) -> None:
        """Return at once; `status` tells how it goes. A hub model that is not here is downloaded."""
        superseded = self._take_over(loading=name, progress=Progress("Starting"))
        arguments = (name, recovery or Recovery(), superseded, may_download)
        threading.Thread(target=self._load, args=arguments, daemon=True).start()

    def verdict(self, name: str) -> Verdict | None:
        """How the model would fit if it were loaded now, in place of the present one."""
        return self._specs.verdict(name, held=self._held)

    @property
    def _held(self) -> ModelSpec | None:
        return model.spec if (model := self.status.model) else None

    def cancel_loading(self) -> None:
        self._take_over(loading=None)

    def unload(self) -> None:
        self._stop()
        self._library.note_used(None)

    def close(self) -> None:
        self._closed.set()
        self._stop()

    def set_loras(self, name: str, weights: dict[str, float]) -> None:
        """Remember them for this model. If it is loaded they apply now, or are refused and not saved."""
        model = self.status.model
        if model and model.name == name:
            model.process.set_adapters(self._specs.adapters(weights))
            self._set(loras=weights, problem=None)
        self._specs.settings.update_model(name, loras=weights)

    def _stop(self) -> None:
        self._take_over(loading=None, asleep=None)
        with self._switching:
            self._end_worker()

    def _sleep_when_idle(self, seconds: float) -> None:
        while not self._closed.wait(max(seconds - self.line.idle_seconds, min(seconds, 1))):
            with self._switching:
                with self._settled:
                    if not (model := self.status.model) or self.status.loading or self.line.idle_seconds < seconds:
                        continue
                    self._recovery_asleep = replace(model.recovery, words=None)
                    self._set(model=None, loras={}, asleep=model.name)
                model.process.close()
            log.info("%s was idle, and is unloaded until it is needed.", model.name)

    def _load(self, name: str, recovery: Recovery, superseded: threading.Event, may_download: bool) -> None:
        update = partial(self._set_unless, superseded)
        try:
            source = self._library.needs_download(name) if may_download else None
            if model_name := self._download(source, superseded) if source else name:
                self._start(self._library.own_name(model_name), recovery, superseded)
            else:
                update(loading=None)
        except Cancelled:
            return
        except Exception as error:
            log.error("%s", problem := in_words(error))
            update(loading=None, problem=problem)

    def _download(self, source: HubSource, superseded: threading.Event) -> str | None:
        """The name of the model that has arrived; None if it was a LoRA."""
        try:
            fetched = download(
                source, self._library.paths, lambda now: self._set_unless(superseded, progress=now), superseded
            )
        except BadModel:
            if self._library.find(source.name) is None:
                raise
            return source.name  # what is wrong with the copy that is here says more
        self._specs.settings.move_flags(source.name, fetched.name)
        return None if fetched.is_lora else fetched.name

    def _start(self, name: str, recovery: Recovery, superseded: threading.Event) -> None:
        update = partial(self._set_unless, superseded)
        if self.status.model:
            self._specs.for_model(name, recovery, self._held)  # a bad model is refused while the old one still runs
        with self._switching:
            if superseded.is_set():
                raise Cancelled
            self._end_worker()
            spec, summary = self._specs.for_model(name, recovery)
            log.info("Loading %s (%s)", name, summary)
            update(loading=name, progress=Progress("Starting the engine"))
            process: ModelProcess = self._launch(lambda fault: self._note_death(process, fault))
            try:
                process.load(spec, lambda progress: update(progress=progress), superseded)
                chat_format = ChatFormat(process, process.info.has_template)
                ahead = ReadAhead(process, is_wanted=lambda: self._specs.settings.current.read_ahead)
                model = LoadedModel(spec, summary, process, chat_format, ahead, self.line, recovery)
                loras, problem = self._apply_saved_loras(model)
                self.line.note_use()
                if not update(model=model, loras=loras, loading=None, asleep=None, problem=problem or recovery.words):
                    raise Cancelled
            except BaseException as error:
                process.close()
                with self._settled:
                    if isinstance(error, OutOfMemory) and not superseded.is_set():
                        self._recover(spec, recovery, error)
                        return
                raise
            self._library.note_used(name)
        for remark in self._specs.remarks_on(spec):
            log.info("%s", remark)
        log.info("Loaded %s on %s, with room for %d tokens", name, model.info.device, model.info.context_tokens)

    def _apply_saved_loras(self, model: LoadedModel) -> tuple[dict[str, float], str | None]:
        weights = self._specs.settings.for_model(model.name).loras
        try:
            if weights:
                model.process.set_adapters(self._specs.adapters(weights))
        except (NoModel, WorkerFault):
            raise
        except LongtalkError as error:
            log.error("%s", error)
            return {}, f"{error} The model is running without LoRAs."
        return weights, None

    def _take_over(self, **changes: Any) -> threading.Event:
        with self._settled:
            self._superseded.set()
            self._superseded = threading.Event()
            self._set(problem=None, **changes)
            return self._superseded

    def _end_worker(self) -> None:
        if model := self.status.model:
            model.process.close()
            self._set(model=None, loras={})

    def _note_death(self, process: ModelProcess, fault: WorkerFault) -> None:
        with self._settled:
            if (model := self.status.model) and model.process is process:
                self._set(model=None, loras={})
                if not self.status.loading:  # otherwise the user is already getting another model
                    self._recover(model.spec, model.recovery, fault)

    def _recover(self, spec: ModelSpec, so_far: Recovery, fault: WorkerFault) -> None:
        if recovery := so_far.after(fault, spec):
            log.error("%s", recovery.words)
            self.load(spec.name, recovery)
        else:
            problem = f"{fault} That keeps happening, so it was not started again; try a smaller model."
            log.error("%s", problem)
            self._set(loading=None, problem=problem)

    def _set_unless(self, superseded: threading.Event, **changes: Any) -> bool:
        with self._settled:
            if not superseded.is_set():
                self._set(**changes)
            return not superseded.is_set()

    def _set(self, **changes: Any) -> None:
        with self._settled:
            self.status = replace(self.status, **changes)
            self._settled.notify_all()
        self._changed.send()
