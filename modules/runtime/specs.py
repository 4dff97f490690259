"""From a model's name to what its loader needs to know."""

import logging
from dataclasses import dataclass

from ..catalog.describe import describe
from ..catalog.library import Library
from ..catalog.source import is_remote_server
from ..config.flags import Flags
from ..config.store import SettingsStore
from ..contracts.errors import BadModel
from ..contracts.models import Adapter, ModelSpec

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Specs:
    library: Library
    settings: SettingsStore
    flags: Flags

    def for_model(self, name: str) -> tuple[ModelSpec, str]:
        """The model's spec, and the model in plain words. Raises BadModel if its files are not whole."""
        if is_remote_server(name):
            return ModelSpec(name, "remote", name, api_key=self.flags.remote_api_key), "served by another program"
        path = self.library.find(name)
        if path is None:
            raise BadModel(
                f"There is no model named {name} in {self.library.paths.models}; pick one in the Model tab, "
                "or give a hub name such as HuggingFaceTB/SmolLM2-360M-Instruct."
            )
        found, current, own = describe(path), self.settings.current, self.settings.for_model(name)
        precision, summary = own.precision, str(found)
        if precision != "as-saved" and found.is_packed:
            log.info("%s is already packed (%s), so it loads as it is.", name, summary)
            precision = "as-saved"
        elif precision != "as-saved":
            summary += f", loaded as {precision.removeprefix('bnb-')}"
        spec = ModelSpec(
            name=name,
            loader="bnb" if precision.startswith("bnb") else found.loader,
            location=str(found.folder),
            weights=found.weights,
            metadata=found.metadata,
            precision=precision,
            rope=own.rope,
            reserve_tokens=current.reserve_tokens,
            cache_folder=self.library.paths.cache,
            cpu=self.flags.cpu,
            trust_remote_code=self.flags.trust_remote_code,
        )
        return spec, summary

    def adapters(self, weights: dict[str, float]) -> list[Adapter]:
        return [Adapter(name, self.library.find_lora(name), weight) for name, weight in weights.items()]
