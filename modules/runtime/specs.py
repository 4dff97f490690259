"""From a model's name to what its loader needs to know."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import psutil

from ..catalog.bundled import folder_sampling, folder_template, gguf_sampling, gguf_template
from ..catalog.describe import Description, describe
from ..catalog.fit_report import FitReport, check_fit
from ..catalog.footprint import Footprint, footprint_from_config, footprint_of, has_only_a_config
from ..catalog.library import ADDED_SUMMARY, Library
from ..catalog.memory import free_memory, has_own_llama_server, within_limits
from ..catalog.source import is_remote_server
from ..config.flags import Flags
from ..config.model_settings import ModelSettings
from ..config.old_flags import loaders_meant_by
from ..config.presets import recommended
from ..config.store import SettingsStore
from ..contracts.errors import BadModel
from ..contracts.models import Adapter, ModelSpec, Precision
from ..contracts.plan import MemoryOptions, is_gpu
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
        if plan and (draft := self._draft(found, own)):
            whole = replace(plan, blocks=(plan.outer,) * len(footprint_of(draft, "4-bit").block_bytes))
            draft_spec = self._spec_of(own.draft_model, draft, _draft_precision(draft))
            spec = replace(spec, draft=replace(draft_spec, memory_options=spec.memory_options, plan=whole))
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
        measure: Callable[[Precision], Footprint]
        draft = None
        if self.flags.plan and has_only_a_config(path):
            measure, template = partial(footprint_from_config, path), folder_template(path)
        else:
            measure = partial(footprint_of, found := describe(path), more_bytes=self._lora_bytes(own))
            draft, template = self._draft(found, own), _template_of(found)

        def sized(precision: Precision) -> Footprint:
            model = measure(precision)
            model = model.with_draft(footprint_of(draft, _draft_precision(draft))) if draft else model
            return replace(model, longest_context=int(model.longest_context * own.rope.context_factor))

        as_saved = sized("as-saved")
        options = (recovery or Recovery()).applied_to(self._memory_options(own, template))
        free = free_memory(self.library.paths.root, as_saved.loader, options)
        for device, size in (held or {}).items():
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
            values = gguf_sampling(spec.metadata) if spec.loader == "gguf" else folder_sampling(Path(spec.location))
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

    def _draft(self, large: Description, own: ModelSettings) -> Description | None:
        if not (own.speculate and own.draft_model.strip()):
            return None
        draft = describe(self._path_of(own.draft_model.strip()))
        if "gguf" in (large.loader, draft.loader):
            raise BadModel("GGUF models neither use a draft model nor serve as one; clear the draft model.")
        return draft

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
    return gguf_template(found.metadata) if found.loader == "gguf" else folder_template(found.folder)


def _draft_precision(draft: Description) -> Precision:
    """Its proposals are all verified, so its speed counts and its precision hardly does."""
    return "as-saved" if draft.is_quantized else "4-bit"


def memory_of(loaded: ModelSpec | None) -> dict[str, int]:
    """A GPU's KV cache and scratch are taken at load; those in main memory only as a chat uses them."""
    if not (loaded and (plan := loaded.plan)):
        return {}
    allocated_share = min(1, loaded.memory_options.reserve_tokens / plan.context_tokens)
    return {
        device: usage.weights + usage.runtime + is_gpu(device) * int(usage.scratch + usage.cache * allocated_share)
        for device, usage in plan.usage.items()
    }
