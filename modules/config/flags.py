"""What the command line says. A flag wins over the saved setting for one run, and is never saved."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .paths import Paths, default_root
from .settings_file import KeyPath
from .store import EVERY_MODEL

# In text-generation-webui the API was an extension, under these names.
API_EXTENSIONS = ("api", "openai")


@dataclass(frozen=True)
class Flags:
    model: str | None = None
    model_menu: bool = False
    model_dir: Sequence[Path] = ()
    lora_dir: Sequence[Path] = ()
    loader: str = ""
    wbits: int = 0
    precision: str | None = None
    lora: Sequence[tuple[str, float]] | None = None
    draft_model: str | None = None
    rope_freq_base: float | None = None
    alpha_value: float | None = None
    compress_pos_emb: float | None = None
    cpu: bool = False
    gpu_memory: Sequence[int] | None = None
    cpu_memory: int | None = None
    gpu_layers: int | None = None
    ctx_size: int | None = None
    cache_type: int | None = None
    disk: bool | None = None
    threads: int | None = None
    idle_timeout: float = 0  # seconds
    plan: bool = False
    json: bool = False
    trust_remote_code: bool = False
    remote_api_key: str | None = None
    max_prompt_tokens: int | None = None
    character: str | None = None
    import_paths: Sequence[Path] = ()
    extensions: Sequence[str] = ()
    listen: bool = False
    listen_host: str | None = None
    listen_port: int = 7860
    share: bool = False
    gradio_auth: Sequence[tuple[str, str]] = ()
    api: bool = False
    api_port: int = 5000
    api_key: str | None = None
    admin_key: str | None = None
    nowebui: bool = False
    auto_launch: bool = False
    verbose: bool = False
    user_data_dir: Path | None = None
    settings: Path | None = None
    # A line for each flag that was not needed.
    notices: Sequence[str] = ()

    @property
    def paths(self) -> Paths:
        root = (self.user_data_dir or default_root()).expanduser().resolve()
        return Paths(root, self.settings and self.settings.expanduser().absolute())

    @property
    def host(self) -> str:
        return self.listen_host or ("0.0.0.0" if self.listen else "127.0.0.1")

    @property
    def is_public(self) -> bool:
        return self.share or self.listen or self.host not in ("127.0.0.1", "localhost", "::1")

    @property
    def serves_api_port(self) -> bool:
        return self.api or self.nowebui or any(name in API_EXTENSIONS for name in self.extensions)

    @property
    def script_extensions(self) -> list[str]:
        return [name for name in self.extensions if name not in API_EXTENSIONS]

    def overrides(self, model: str | None) -> dict[KeyPath, Any]:
        """LoRAs, a draft model and rope values suit one model, so they hold only for the one that loads at start."""
        one_model = ("models", model or EVERY_MODEL)
        values = {
            ("max_prompt_tokens",): self.max_prompt_tokens,
            ("models", EVERY_MODEL, "precision"): self.precision,
            ("models", EVERY_MODEL, "cache_type"): self.cache_type,
            ("models", EVERY_MODEL, "disk"): self.disk,
            (*one_model, "loras"): None if self.lora is None else dict(self.lora),
            (*one_model, "draft_model"): self.draft_model,
            (*one_model, "rope_freq_base"): self.rope_freq_base,
            (*one_model, "alpha_value"): self.alpha_value,
            (*one_model, "compress_pos_emb"): self.compress_pos_emb,
        }
        return {key_path: value for key_path, value in values.items() if value is not None}
