"""Every flag, in the groups and the order of --help."""

import argparse
from pathlib import Path

from . import flag_values
from .controls import Schema
from .flags import Flags
from .model_settings import ModelSettings
from .old_flags import accept_old_flags
from .schema import Settings

FLAGS_FILE = "CMD_FLAGS.txt"
Group = argparse._ArgumentGroup


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="longtalk",
        description="Chat for hours with language models on your own computer.",
        usage="%(prog)s [flags]",
        epilog=f"Flags may also stand in {FLAGS_FILE}. Those of text-generation-webui are accepted.",
        argument_default=argparse.SUPPRESS,
    )
    sections = {
        "choosing a model": [_model_flags],
        "memory": [_device_flags, _cache_flags, _running_flags, _precision_flags],
        "RoPE, the position encoding (the model's own unless given)": [_rope_flags],
        "characters and extensions": [_chat_flags],
        "server": [_server_flags],
        "other computers (a password and a key are made up unless given)": [_network_flags],
    }
    for title, parts in sections.items():
        group = parser.add_argument_group(title)
        for add_flags in parts:
            add_flags(group)
    accept_old_flags(parser)
    return parser


def _model_flags(group: Group) -> None:
    group.add_argument("--model", help="a name under models/, a path, a hub name, or a remote server's address")
    group.add_argument("--model-menu", action="store_true", help="choose from a numbered list in the terminal")
    group.add_argument("--model-dir", type=Path, nargs="+", metavar="DIR", help="more folders that hold models")
    group.add_argument(
        "--lora", type=flag_values.lora, nargs="+", metavar="NAME[:WEIGHT]", help="names under loras/, or paths"
    )
    group.add_argument("--lora-dir", type=Path, nargs="+", metavar="DIR", help="more folders that hold LoRAs")
    group.add_argument("--loader", metavar="NAME", help="only checked: the model's files decide")
    group.add_argument("--wbits", "--gptq-bits", type=int, metavar="N", help="only checked: the model's files decide")
    group.add_argument("--draft-model", metavar="NAME", help="speculative decoding with a small model of the family")
    group.add_argument("--trust-remote-code", action="store_true", help="let models run their own Python code")
    group.add_argument("--remote-api-key", metavar="KEY", help="for a remote server that asks for one")


def _device_flags(group: Group) -> None:
    _add_setting(group, "--max-prompt-tokens", Settings, "the most that the model sees of a chat")
    group.add_argument("--cpu", action="store_true", help="do not use the GPU")
    group.add_argument(
        "--gpu-memory",
        type=flag_values.size,
        nargs="+",
        metavar="SIZE",
        help="VRAM: the most to use of each GPU's memory: 7, 7GiB, 2000MiB",
    )
    group.add_argument(
        "--cpu-memory", type=flag_values.size, metavar="SIZE", help="RAM: the most to use of main memory"
    )
    group.add_argument(
        "--gpu-layers",
        "--pre_layer",
        "--n-gpu-layers",
        "--n_gpu_layers",
        type=flag_values.layers,
        nargs="+",
        metavar="N",
        help="GPU offload: the most layers to put on GPUs",
    )


def _cache_flags(group: Group) -> None:
    group.add_argument(
        *("--ctx-size", "--n_ctx", "--max_seq_len"),
        type=flag_values.checked(Settings, "max_prompt_tokens"),
        metavar="N",
        help="context length: room for prompt and reply together",
    )
    group.add_argument(
        "--cache-type",
        "--cache_type",
        type=flag_values.cache_bits,
        metavar="16|8",
        help="KV cache: bits for each of its values",
    )
    group.add_argument(
        "--cache_8bit", "--cache_4bit", dest="cache_type", action="store_const", const=8, help=argparse.SUPPRESS
    )


def _running_flags(group: Group) -> None:
    group.add_argument("--disk", action="store_true", help="disk offload: for the layers that do not fit")
    group.add_argument("--threads", type=flag_values.threads, metavar="N", help="default: one for each core")
    group.add_argument(
        "--idle-timeout", type=flag_values.duration, metavar="MINUTES", help="unload an idle model until it is needed"
    )
    group.add_argument("--plan", action="store_true", help="print how the model would fit, and exit")
    group.add_argument("--json", action="store_true", help="print the result of --plan or --import as JSON")


def _precision_flags(group: Group) -> None:
    precision = group.add_mutually_exclusive_group()
    precision.add_argument(
        "--quantize",
        dest="precision",
        type=flag_values.bits,
        metavar="4|8",
        help="quantization: fewer bits a weight, as the model loads",
    )
    for bits in (4, 8):
        precision.add_argument(
            f"--load-in-{bits}bit",
            dest="precision",
            action="store_const",
            const=f"bnb-{bits}-bit",
            help=f"quantize to {bits} bits with bitsandbytes",
        )


def _rope_flags(group: Group) -> None:
    _add_setting(group, "--rope_freq_base", ModelSettings, "the base of the rotary frequencies")
    _add_setting(group, "--alpha_value", ModelSettings, "NTK alpha: stretch the context by raising that base")
    _add_setting(
        group, "--compress_pos_emb", ModelSettings, "linear scaling: stretch the context by compressing positions"
    )


def _chat_flags(group: Group) -> None:
    group.add_argument("--character", metavar="NAME", help="open this character's chat")
    group.add_argument(
        "--import",
        dest="import_paths",
        type=Path,
        nargs="+",
        metavar="PATH",
        help="bring in character cards, chats, world info, presets and settings, or a program's whole folder, and exit",
    )
    group.add_argument(
        "--extensions", nargs="+", metavar="NAME", help="turn these on; the Extensions tab turns them off"
    )


def _server_flags(group: Group) -> None:
    group.add_argument("--listen-port", type=flag_values.port, metavar="PORT", help=f"default: {Flags.listen_port}")
    group.add_argument("--api", action="store_true", help="serve on --api-port too")
    group.add_argument(
        "--api-port", "--api-blocking-port", type=flag_values.port, metavar="PORT", help=f"default: {Flags.api_port}"
    )
    group.add_argument("--nowebui", action="store_true", help="serve only the API, on --api-port")
    group.add_argument("--auto-launch", action="store_true", help="open the page in the browser")
    group.add_argument("--user-data-dir", type=Path, metavar="DIR", help="where settings, chats and models are kept")
    group.add_argument("--settings", type=Path, metavar="FILE", help="use this file in place of settings.yaml")
    group.add_argument("--verbose", action="store_true", help="print every prompt")


def _network_flags(group: Group) -> None:
    group.add_argument("--listen", action="store_true", help="answer on the local network")
    group.add_argument("--listen-host", metavar="ADDRESS", help="answer on this address alone")
    group.add_argument("--share", "--public-api", action="store_true", help="get a public address from Gradio")
    group.add_argument("--gradio-auth", type=flag_values.logins, metavar="NAME:PASSWORD", help="closes every route")
    group.add_argument(
        "--gradio-auth-path",
        dest="gradio_auth",
        type=flag_values.logins_in_file,
        metavar="FILE",
        help="the same, from a file",
    )
    group.add_argument("--api-key", metavar="KEY", help="for the API")
    group.add_argument("--admin-key", metavar="KEY", help="for the API's routes that load and unload")


def _add_setting(group: Group, flag: str, schema: type[Schema], description: str) -> None:
    key = flag.removeprefix("--").replace("-", "_")
    group.add_argument(flag, type=flag_values.checked(schema, key), metavar="N", help=description)
