"""The command line. A flag wins over the saved setting for one run, and is never saved."""

import argparse
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..contracts.errors import BadInput
from .controls import Schema
from .model_settings import ModelSettings
from .paths import default_root
from .schema import Settings
from .settings_file import Place
from .store import EVERY_MODEL, validated


@dataclass(frozen=True)
class Flags:
    model: str | None = None
    model_menu: bool = False
    model_dir: Sequence[Path] = ()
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
    auto_devices: bool = True
    plan: bool = False
    json: bool = False
    trust_remote_code: bool = False
    remote_api_key: str | None = None
    max_prompt_tokens: int | None = None
    character: str | None = None
    import_paths: Sequence[Path] = ()
    extensions: Sequence[str] | None = None
    listen_port: int = 7860
    user_data_dir: Path | None = None

    @property
    def root(self) -> Path:
        return (self.user_data_dir or default_root()).expanduser().resolve()

    def overrides(self, model: str | None) -> dict[Place, Any]:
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
        return {place: value for place, value in values.items() if value is not None}


def parse_flags(arguments: Sequence[str] | None = None) -> Flags:
    return Flags(**vars(build_parser().parse_args(arguments)))


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="longtalk",
        description="Chat for hours with language models on your own computer.",
        argument_default=argparse.SUPPRESS,
    )

    model = parser.add_argument_group("choosing a model")
    model.add_argument("--model", help="a name under models/, a path, a hub name, or a remote server's address")
    model.add_argument("--model-menu", action="store_true", help="choose from a numbered list in the terminal")
    model.add_argument("--model-dir", type=Path, nargs="+", metavar="DIR", help="more folders that hold models")
    model.add_argument("--lora", type=_lora, nargs="+", metavar="NAME[:WEIGHT]", help="names under loras/, or paths")
    model.add_argument("--draft-model", metavar="NAME", help="a small model of the same family that guesses ahead")
    model.add_argument("--trust-remote-code", action="store_true", help="let models run their own Python code")
    model.add_argument("--remote-api-key", metavar="KEY", help="for a remote server that asks for one")

    memory = parser.add_argument_group("memory")
    _add_setting(memory, "--max-prompt-tokens", Settings, "the most that the model sees of a chat")
    memory.add_argument("--cpu", action="store_true", help="do not use the graphics card")
    memory.add_argument(
        "--gpu-memory", type=_size, nargs="+", metavar="SIZE", help="the most to use of each card: 7, 7GiB, 2000MiB"
    )
    memory.add_argument("--cpu-memory", type=_size, metavar="SIZE", help="the most to use of main memory")
    memory.add_argument(
        "--gpu-layers", "--pre_layer", type=_layers, metavar="N", help="the most layers to put on the cards"
    )
    memory.add_argument(
        "--ctx-size",
        type=_checked(Settings, "max_prompt_tokens"),
        metavar="N",
        help="room for prompt and reply together",
    )
    memory.add_argument("--cache-type", type=_cache_bits, metavar="16|8", help="bits for each value of the cache")
    memory.add_argument("--disk", action="store_true", help="keep the layers that do not fit on the disk")
    memory.add_argument("--auto-devices", action="store_true", help="not needed: layers are always placed for you")
    memory.add_argument("--plan", action="store_true", help="print how the model would fit, and exit")
    memory.add_argument("--json", action="store_true", help="print the result of --plan or --import as JSON")
    precision = memory.add_mutually_exclusive_group()
    precision.add_argument(
        "--quantize", dest="precision", type=_bits, metavar="4|8", help="pack the weights as they load"
    )
    for bits in (4, 8):
        precision.add_argument(
            f"--load-in-{bits}bit",
            dest="precision",
            action="store_const",
            const=f"bnb-{bits}-bit",
            help=f"load at {bits} bits with bitsandbytes",
        )

    rope = parser.add_argument_group("position encoding (the model's own unless given)")
    _add_setting(rope, "--rope_freq_base", ModelSettings, "the base of the rotary frequencies")
    _add_setting(rope, "--alpha_value", ModelSettings, "stretch the context by raising that base")
    _add_setting(rope, "--compress_pos_emb", ModelSettings, "stretch the context by linear scaling")

    chat = parser.add_argument_group("characters and extensions")
    chat.add_argument("--character", metavar="NAME", help="open this character's chat")
    chat.add_argument(
        "--import",
        dest="import_paths",
        type=Path,
        nargs="+",
        metavar="PATH",
        help="bring in cards, chats, lorebooks, presets and settings, or another program's whole folder, and exit",
    )
    chat.add_argument("--extensions", nargs="+", metavar="NAME", help="more extensions to turn on for this run")

    server = parser.add_argument_group("server")
    server.add_argument("--listen-port", type=_port, metavar="PORT", help=f"default: {Flags.listen_port}")
    server.add_argument("--user-data-dir", type=Path, metavar="DIR", help="where settings, chats and models are kept")
    return parser


def _add_setting(group: argparse._ArgumentGroup, flag: str, schema: type[Schema], description: str) -> None:
    key = flag.removeprefix("--").replace("-", "_")
    group.add_argument(flag, type=_checked(schema, key), metavar="N", help=description)


def _checked(schema: type[Schema], key: str) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        try:
            return validated(schema, {key: value})[key]
        except BadInput as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return check


def _lora(text: str) -> tuple[str, float]:
    name, _, weight = text.rpartition(":")
    try:
        adapter = {name: float(weight)} if name else {text: 1.0}
    except ValueError:  # the colon of a Windows path
        adapter = {text: 1.0}
    _checked(ModelSettings, "loras")(adapter)
    return adapter.popitem()


def _bits(text: str) -> str:
    if text not in ("4", "8"):
        raise argparse.ArgumentTypeError("choose 4 or 8")
    return f"{text}-bit"


def _size(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([GM])(i?)B?)?", text, re.IGNORECASE)
    if not found:
        raise argparse.ArgumentTypeError("write a size such as 7, 7GiB or 2000MiB")
    is_decimal = text.lower().endswith("b") and not found[3]
    return int(float(found[1]) * (1000 if is_decimal else 1024) ** (2 if found[2] in ("M", "m") else 3))


def _layers(text: str) -> int | None:
    if not re.fullmatch(r"-1|\d+", text):
        raise argparse.ArgumentTypeError("give a number of layers, or -1 for as many as fit")
    return None if text == "-1" else int(text)


def _cache_bits(text: str) -> int:
    if not (found := re.fullmatch(r"(?:fp?|q|int)?(16|8)(?:_0|-?bit)?", text, re.IGNORECASE)):
        raise argparse.ArgumentTypeError("choose 16 or 8")
    return int(found[1])


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError("choose a number from 0 (any free port) to 65535")
    return int(text)
