"""From a model's name to what its loader needs to know."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import psutil

from ..catalog.bundled import folder_sampling, folder_template, gguf_sampling, gguf_template
from ..catalog.describe import Description, describe
from ..catalog.drafts import draft_precision, drafts_for
from ..catalog.fit_report import FitReport, check_fit
from ..catalog.footprint import Footprint, footprint_from_config, footprint_of, has_only_a_config
from ..catalog.gguf_engine import why_unsupported
from ..catalog.library import ADDED_SUMMARY, Library
from ..catalog.memory import (
    free_memory,
    has_own_llama_server,
    has_triton,
    library_bytes,
    llama_cpp_has_a_gpu,
    within_limits,
)
from ..catalog.source import is_remote_server
from ..config.flags import Flags
from ..config.model_settings import NO_DRAFT, ModelSettings
from ..config.old_flags import loaders_meant_by
from ..config.presets import recommended
from ..config.store import SettingsStore
from ..contracts.errors import BadModel
from ..contracts.gguf.header import Header
from ..contracts.models import NATIVE_GGUF, Adapter, ModelSpec, Precision
from ..contracts.plan import DISK, MemoryOptions, is_gpu
from ..parsing.families import may_think
from .recovery import Recovery


@dataclass(frozen=True)
class Specs:
    library: Library
    settings: SettingsStore
    flags: Flags

    def for_model(self, name: str, recovery: Recovery, held: Mapping[str, int] | None = None) -> tuple[ModelSpec, str]:
        """The model's spec, and the model in plain words. Raises BadModel if it is not whole or cannot fit.

        `held` is memory that is in use now but will be this model's, in bytes on each device.
        """
        if is_remote_server(name):
            return ModelSpec(name, "remote", name, api_key=self.flags.remote_api_key), "served by another program"
        if loader := self._added_loader(name):
            return ModelSpec(name, loader, str(self._path_of(name))), ADDED_SUMMARY
        found, own = describe(self._path_of(name)), self.settings.for_model(name)
        if found.metadata.get("attention.causal") is False:
            raise BadModel(f"{name} makes embeddings and cannot write text; choose a chat model.")
        precision = "as-saved" if found.is_quantized else own.precision
        fit_report = self.fit_report(name, recovery, held)
        assert fit_report
        found = replace(found, loader=fit_report.loader) if found.gguf else found
        plan = fit_report.longest if fit_report.plan.fits else None
        # The user's own llama.cpp may know of GPUs that are not NVIDIA's.
        if not (plan or (found.loader == "gguf" and has_own_llama_server())):
            raise BadModel(f"{name} was not loaded. {fit_report.advice}")
        spec = replace(
            self._spec_of(name, found, precision),
            rope=own.rope,
            memory_options=recovery.applied_to(self._memory_options(own, _template_of(found))),
            plan=plan,
            speculate=own.speculate,
        )
        if plan and (draft := self._draft(found, fit_report.draft)):
            blocks = (plan.outer,) * len(footprint_of(draft, "4-bit").block_bytes)
            whole = replace(plan, blocks=blocks, cpu_experts=0, has_long_chunks=False)
            draft_spec = self._spec_of(fit_report.draft, draft, draft_precision(draft))
            draft_spec = replace(draft_spec, memory_options=spec.memory_options, plan=whole)
            spec = replace(spec, draft=draft_spec, is_draft_optional=not _draft_name(own))
        if precision != "as-saved":
            return spec, f"{found}, loaded as {precision.removeprefix('bnb-')}"
        return spec, str(found) + (", already quantized" if own.precision != "as-saved" else "")

    def fit_report(
        self, name: str, recovery: Recovery | None = None, held: Mapping[str, int] | None = None
    ) -> FitReport | None:
        """None for a model on another server, or on an extension's loader."""
        if is_remote_server(name) or self._added_loader(name):
            return None
        path, own = self._path_of(name), self.settings.for_model(name)
        check = partial(self._check_fit, own, recovery or Recovery(), held or {})
        if self.flags.plan and has_only_a_config(path):
            return check(partial(footprint_from_config, path), None, folder_template(path))

        def report_on(found: Description) -> FitReport:
            measure = partial(footprint_of, found, more_bytes=self._lora_bytes(own))
            template, precision = _template_of(found), "as-saved" if found.is_quantized else own.precision
            drafts = tuple(drafts_for(found, measure(precision), self.library)) if own.speculate else ()

            def with_draft(draft: str) -> FitReport:
                return replace(check(measure, self._draft(found, draft), template), drafts=drafts, draft=draft)

            report = with_draft(_draft_name(own))
            if drafts and not own.draft_model.strip():
                drafted = with_draft(drafts[0])
                # It must cost the model none of its place on the GPU or in main memory.
                if drafted.plan.fits and (drafted.plan.blocks, drafted.plan.cpu_experts) == (report.plan.blocks, 0):
                    return drafted
            return report

        if not (found := describe(path)).gguf:
            return report_on(found)
        if not (reason := self._reason_for_llama_cpp(name, found.gguf, own)):
            ours = report_on(replace(found, loader=NATIVE_GGUF))
            if own.engine == "longtalk" or _draft_name(own) or (ours.plan.fits and DISK not in ours.plan.blocks):
                return ours
            reason = "Longtalk's own engine would need more memory than is free"
        return replace(report_on(found), engine=f"It runs on llama.cpp, because {reason}.")

    def _reason_for_llama_cpp(self, name: str, header: Header, own: ModelSettings) -> str | None:
        unsupported = why_unsupported(header)
        if own.engine == "longtalk":
            if unsupported:
                raise BadModel(f"Longtalk's own engine cannot run {name}: {unsupported}. Set its engine to Automatic.")
            return None
        if own.engine == "llama.cpp":
            return "that is chosen as its engine"
        if "gguf" in loaders_meant_by(self.flags.loader):
            return f"of --loader {self.flags.loader}"
        if unsupported:
            return f"{unsupported}, which Longtalk's own engine does not handle"
        may_use_gpus = not self.flags.cpu and self.flags.gpu_layers != 0
        is_supposed = self.flags.plan and self.flags.gpu_memory
        return "that can use the GPU" if may_use_gpus and (is_supposed or llama_cpp_has_a_gpu()) else None

    def _check_fit(
        self,
        own: ModelSettings,
        recovery: Recovery,
        held: Mapping[str, int],
        measure: Callable[[Precision], Footprint],
        draft: Description | None,
        template: str,
    ) -> FitReport:
        def sized(precision: Precision) -> Footprint:
            model = measure(precision)
            model = model.with_draft(footprint_of(draft, draft_precision(draft))) if draft else model
            return replace(
                model,
                longest_context=int(model.longest_context * own.rope.context_factor),
                library_bytes=library_bytes(),
            )

        as_saved = sized("as-saved")
        options = recovery.applied_to(self._memory_options(own, template))
        if as_saved.loader == NATIVE_GGUF and not has_triton():  # without it, the CPU's kernels are the faster
            options = replace(options, gpu_layers=0)
        free = free_memory(self.library.paths.root, as_saved.loader, options)
        for device, size in held.items():
            free[device] = free.get(device, 0) + size
        return check_fit(
            as_saved if as_saved.is_quantized else sized(own.precision),
            None if as_saved.is_quantized else sized("4-bit"),
            options,
            within_limits(free, options, suppose=self.flags.plan),
            self.settings.current.max_new_tokens,
            self.settings.current.max_reasoning_tokens if may_think(template) else 0,
        )

    def recommend_sampling_of(self, spec: ModelSpec) -> None:
        """Other servers' and extensions' models have no files of ours to recommend any."""
        values = {}
        if spec.weights:
            values = (
                gguf_sampling(spec.metadata)
                if spec.loader in ("gguf", NATIVE_GGUF)
                else folder_sampling(Path(spec.location))
            )
        self.settings.recommend(recommended(values))

    def remarks_on(self, spec: ModelSpec) -> list[str]:
        """A line for each flag that says something else about the model than its files do."""
        if not spec.weights:
            return []
        found, flags = describe(spec.weights[0]), self.flags
        claims = {
            f"--wbits {flags.wbits}": flags.wbits in (0, found.bits),
            f"--loader {flags.loader}": not flags.loader or spec.loader in loaders_meant_by(flags.loader),
        }
        truth = f"{spec.name} is {found}, and loads as such with the {spec.loader} loader"
        return [f"{flag} does not apply: {truth}." for flag, holds in claims.items() if not holds]

    def _added_loader(self, name: str) -> str | None:
        return self.library.added_loaders.get(self._path_of(name).suffix)

    def _spec_of(self, name: str, found: Description, precision: Precision) -> ModelSpec:
        return ModelSpec(
            name=name,
            loader="bnb" if precision.startswith("bnb") else found.loader,
            location=str(found.folder),
            weights=found.weights,
            metadata=found.metadata,
            precision=precision,
            threads=self.flags.threads and min(self.flags.threads, psutil.cpu_count() or 1),
            cache_folder=self.library.paths.cache,
            trust_remote_code=self.flags.trust_remote_code,
        )

    def _draft(self, large: Description, name: str) -> Description | None:
        if not name:
            return None
        if large.loader == "gguf":
            raise BadModel("A model that runs on llama.cpp takes no draft model; clear the draft model.")
        if not (draft := describe(self._path_of(name))).gguf:
            return draft
        if unsupported := why_unsupported(draft.gguf):
            raise BadModel(f"{name} cannot be a draft model: {unsupported}. Choose another, or clear it.")
        return replace(draft, loader=NATIVE_GGUF)

    def _path_of(self, name: str) -> Path:
        if (path := self.library.find(name)) is None:
            raise BadModel(
                f"There is no model named {name} in {self.library.paths.models}; pick one in the Model tab, "
                "or give a hub name such as HuggingFaceTB/SmolLM2-360M-Instruct."
            )
        return path

    def _memory_options(self, own: ModelSettings, template: str) -> MemoryOptions:
        flags = self.flags
        return MemoryOptions(
            reserve_tokens=self.settings.current.reserve_tokens_for(may_think(template)),
            context_tokens=flags.ctx_size,
            gpu_bytes=None if flags.gpu_memory is None else tuple(flags.gpu_memory),
            cpu_bytes=flags.cpu_memory,
            gpu_layers=0 if flags.cpu else flags.gpu_layers,
            disk=own.disk,
            cache_bits=own.cache_type,
        )

    def _lora_bytes(self, own: ModelSettings) -> int:
        """They are mostly saved in 16 bits, and on the CPU they are held in 32."""
        files: list[Path] = []
        for name in own.loras:
            with suppress(BadModel):  # a missing one is reported when it is applied
                files += self.library.find_lora(name).glob("adapter_model.*")
        return 2 * sum(file.stat().st_size for file in files)

    def adapters(self, weights: dict[str, float]) -> list[Adapter]:
        return [Adapter(name, self.library.find_lora(name), weight) for name, weight in weights.items()]


def _template_of(found: Description) -> str:
    return gguf_template(found.metadata) if found.gguf else folder_template(found.folder)


def _draft_name(own: ModelSettings) -> str:
    """The one that the user has chosen."""
    return own.draft_model.strip() if own.speculate and own.draft_model.strip() != NO_DRAFT else ""


def memory_of(loaded: ModelSpec | None) -> dict[str, int]:
    """A GPU's KV cache and scratch are taken at load; those in main memory only as a chat uses them."""
    if not (loaded and (plan := loaded.plan)):
        return {}
    allocated_share = min(1, loaded.memory_options.reserve_tokens / plan.context_tokens)
    return {
        device: usage.weights + usage.runtime + is_gpu(device) * int(usage.scratch + usage.cache * allocated_share)
        for device, usage in plan.usage.items()
    }
