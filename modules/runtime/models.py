"""Loads, switches and unloads models, one at a time, while the app stays up. A switch that fails is undone."""

import logging
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from ..catalog.download import download as download_from_hub
from ..catalog.fit_report import FitReport
from ..catalog.source import HubSource
from ..contracts.errors import BadModel, Cancelled, NoModel, OutOfMemory, WorkerFault, in_words
from ..contracts.models import ModelInfo, ModelSpec, Progress
from ..contracts.plan import CPU
from ..contracts.signal import Signal
from .chat_format import ChatFormat
from .loras import AppliedLoras, Weights, apply_loras, check_weights
from .process import Launch, ModelProcess
from .read_ahead import ReadAhead
from .recovery import Recovery
from .request_queue import RequestQueue
from .specs import Specs, memory_of

log = logging.getLogger(__name__)

# "recheck" also compares an earlier download of ours with the hub, and fetches what differs.
Download = Literal["never", "if missing", "recheck"]


@dataclass(frozen=True, eq=False)
class LoadedModel:
    spec: ModelSpec
    summary: str
    process: ModelProcess
    format: ChatFormat
    read_ahead: ReadAhead
    queue: RequestQueue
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
    is_restoring: bool = False  # `loading` is the earlier model, after a switch that failed or was cancelled

    @property
    def name(self) -> str | None:
        """Of the model that would answer."""
        return self.model.name if self.model else self.asleep


class Models:
    def __init__(self, specs: Specs, launch: Launch, changed: Signal) -> None:
        self.status = Status()
        self.queue = RequestQueue(lambda: model.info.parallel if (model := self.status.model) else 1)
        self._specs, self._launch, self._changed = specs, launch, changed
        self._library = specs.library
        self._settled = threading.Condition()
        # Set once a later load or unload has taken over from the one under way.
        self._superseded = threading.Event()
        # Held while a worker starts or ends, so that two models are never in memory together.
        self._switching = threading.Lock()
        # The last model that loaded, for as long as the user has neither unloaded it nor got another.
        self._working: LoadedModel | None = None
        self._changing_loras = threading.Lock()
        self._closed, self._recovery_asleep = threading.Event(), Recovery()
        if seconds := specs.flags.idle_timeout:
            threading.Thread(target=self._sleep_when_idle, args=(seconds,), daemon=True).start()

    def require(self) -> LoadedModel:
        """The loaded model. If there is none but one is on its way, wait for it."""
        with self._settled:
            self.queue.note_use()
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
                self.load(name, download="never")
            self._settled.wait_for(lambda: not self.status.loading)
            if not (model := self.status.model) or model.name != name or (old and model.spec is old.spec):
                raise NoModel(self.status.problem or f"Another model was chosen while {name} loaded; ask again.")
            return model

    def load(self, name: str, recovery: Recovery | None = None, *, download: Download = "if missing") -> None:
        """Return at once; `status` tells how it goes."""
        with self._settled:
            superseded = self._take_over(loading=name, progress=Progress("Starting"))
            self._in_background(partial(self._load, name, recovery or Recovery(), superseded, download), superseded)

    def fit_report(self, name: str) -> FitReport | None:
        """How the model would fit if it were loaded now, in place of the present one."""
        return self._specs.fit_report(name, held=self._held)

    @property
    def _held(self) -> dict[str, int]:
        return memory_of(model.spec if (model := self.status.model) else None)

    def cancel_loading(self) -> None:
        """The earlier model stays or comes back, and a second click does not cancel that."""
        with self._settled:
            if self.status.loading and not self.status.is_restoring:
                self._fall_back(problem=None)

    def unload(self) -> None:
        self._stop()
        self._library.note_used(None)

    def close(self) -> None:
        self._closed.set()
        self._stop()

    def set_loras(self, name: str, weights: Weights, *, forget: Collection[str] = ()) -> None:
        """Remember them for this model. If it is loaded they apply now, or are refused and not saved.

        A saved LoRA that the loaded model is running without stays saved, unless it is named in `forget`.
        """
        check_weights(weights)
        with self._changing_loras:
            status, saved = self.status, self._specs.settings.for_model(name).loras
            if (model := status.model) and model.name == name:
                unused = {lora: saved[lora] for lora in saved if lora not in status.loras and lora not in forget}
                weights = weights | {lora: weight for lora, weight in unused.items() if lora not in weights}
                # The folder of one that is in effect may have gone since.
                applied = self._apply_loras(model, weights, optional=saved.keys() - forget)
                self._set(loras=applied.weights, problem=applied.problem)
            self._specs.settings.update_model(name, loras=weights)

    def _stop(self) -> None:
        with self._settled:
            self._working = None
            self._take_over(loading=None, asleep=None)
        with self._switching:
            self._end_worker()

    def _sleep_when_idle(self, seconds: float) -> None:
        while not self._closed.wait(max(seconds - self.queue.idle_seconds, min(seconds, 1))):
            with self._switching:
                with self._settled:
                    if not (model := self.status.model) or self.status.loading or self.queue.idle_seconds < seconds:
                        continue
                    self._recovery_asleep = replace(model.recovery, notice=None)
                    self._working = None
                    self._set(model=None, loras={}, asleep=model.name)
                model.process.close()
            log.info("%s was idle, and is unloaded until it is needed.", model.name)

    def _in_background(self, load: Callable[[], None], superseded: threading.Event) -> None:
        def run() -> None:
            try:
                load()
            except Cancelled:
                return
            except Exception as error:
                log.error("%s", problem := in_words(error))
                with self._settled:
                    if not superseded.is_set():
                        self._fall_back(problem)

        threading.Thread(target=run, daemon=True).start()

    def _fall_back(self, problem: str | None) -> None:
        """End the load under way, and bring back the model that it was to replace."""
        if self.status.is_restoring:  # that has failed too
            self._working, problem = None, _joined(self.status.problem, problem)
        if self.status.model or not (earlier := self._working):
            self._take_over(loading=None, problem=problem)
            return
        progress = Progress("Bringing it back")
        superseded = self._take_over(loading=earlier.name, progress=progress, problem=problem, is_restoring=True)
        self._in_background(partial(self._start, earlier.name, earlier.recovery, superseded, earlier), superseded)

    def _load(self, name: str, recovery: Recovery, superseded: threading.Event, download: Download) -> None:
        source = None if download == "never" else self._library.needs_download(name, recheck=download == "recheck")
        if model_name := self._download(source, superseded) if source else name:
            self._start(self._library.own_name(model_name), recovery, superseded)
            return
        with self._settled:
            if not superseded.is_set():
                self._fall_back(problem=None)

    def _download(self, source: HubSource, superseded: threading.Event) -> str | None:
        """The name of the model that has arrived; None if it was a LoRA."""
        try:
            fetched = download_from_hub(
                source, self._library.paths, lambda now: self._set_unless(superseded, progress=now), superseded
            )
        except BadModel:
            if self._library.find(source.name) is None:
                raise
            return source.name  # what is wrong with the copy that is here says more
        self._specs.settings.move_flags(source.name, fetched.name)
        return None if fetched.is_lora else fetched.name

    def _start(
        self, name: str, recovery: Recovery, superseded: threading.Event, as_before: LoadedModel | None = None
    ) -> None:
        """A model comes back `as_before`, since its settings may be what has just failed."""
        update = partial(self._set_unless, superseded)
        with self._switching:
            if superseded.is_set():
                raise Cancelled
            spec, summary = (
                (as_before.spec, as_before.summary) if as_before else self._specs.for_model(name, recovery, self._held)
            )
            process: ModelProcess = self._launch(lambda fault: self._note_death(process, fault))
            try:
                if self.status.model:  # a bad model is refused while the old one still runs
                    update(loading=name, progress=Progress("Checking it"))
                    worker_bytes = process.check(spec, superseded)
                    self._end_worker(unless=superseded)
                    spec, summary = self._specs.for_model(name, recovery, held={CPU: worker_bytes})
                log.info("Loading %s (%s)", name, summary)
                update(loading=name, progress=Progress("Starting the engine"))
                process.load(spec, lambda progress: update(progress=progress), superseded)
                process.refuse(recovery.refused)
                chat_format = ChatFormat(process, process.info.has_template, process.info.template)
                read_ahead = ReadAhead(process, is_wanted=lambda: self._specs.settings.current.read_ahead)
                model = LoadedModel(spec, summary, process, chat_format, read_ahead, self.queue, recovery)
                self._put_to_work(model, superseded)
            except BaseException as error:
                process.close()
                with self._settled:
                    if isinstance(error, OutOfMemory) and not (as_before or superseded.is_set()):
                        self._recover(spec, recovery, error)
                        return
                raise
            self._library.note_used(name)
        for remark in self._specs.remarks_on(spec):
            log.info("%s", remark)
        log.info("Loaded %s on %s, with room for %d tokens", name, model.info.device, model.info.context_tokens)

    def _put_to_work(self, model: LoadedModel, superseded: threading.Event) -> None:
        self._specs.recommend_sampling_of(model.spec)
        saved = self._specs.settings.for_model(model.name).loras
        loras = self._apply_loras(model, saved, optional=saved) if saved else AppliedLoras({}, None)
        self.queue.note_use()
        with self._settled:
            if superseded.is_set():
                raise Cancelled
            self._working = model
            problem = _joined(self.status.problem if self.status.is_restoring else model.recovery.notice, loras.problem)
            self._take_over(model=model, loras=loras.weights, loading=None, asleep=None, problem=problem)

    def _apply_loras(self, model: LoadedModel, wanted: Weights, optional: Collection[str]) -> AppliedLoras:
        return apply_loras(lambda weights: model.process.set_adapters(self._specs.adapters(weights)), wanted, optional)

    def _take_over(self, **changes: Any) -> threading.Event:
        with self._settled:
            self._superseded.set()
            self._superseded = threading.Event()
            self._set(**{"problem": None, "is_restoring": False} | changes)
            return self._superseded

    def _end_worker(self, unless: threading.Event | None = None) -> None:
        with self._settled:  # so that Cancel finds the model either safe or gone
            if unless and unless.is_set():
                raise Cancelled
            model = self.status.model
            self._set(model=None, loras={})
        if model:
            model.process.close()

    def _note_death(self, process: ModelProcess, fault: WorkerFault) -> None:
        with self._settled:
            if (model := self.status.model) and model.process is process:
                self._set(model=None, loras={})
                if not self.status.loading:  # otherwise the user is already getting another model
                    self._working = None
                    self._recover(model.spec, model.recovery, fault)

    def _recover(self, spec: ModelSpec, so_far: Recovery, fault: WorkerFault) -> None:
        if recovery := so_far.after(fault, spec):
            log.error("%s", recovery.notice)
            self.load(spec.name, recovery)
        else:
            problem = f"{fault} That keeps happening, so it was not started again; try a smaller model."
            log.error("%s", problem)
            self._fall_back(problem)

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


def _joined(*sentences: str | None) -> str | None:
    return " ".join(filter(None, sentences)) or None
