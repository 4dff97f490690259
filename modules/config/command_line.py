"""The flags, as --help shows them and as CMD_FLAGS.txt and the command line give them."""

import argparse
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..contracts.errors import BadInput
from . import flag_values as values
from .controls import Schema
from .flags import Flags
from .model_settings import ModelSettings
from .old_flags import accept_old_flags
from .paths import default_root
from .schema import Settings

FLAGS_FILE = "CMD_FLAGS.txt"
# Not a # in quotes or in the middle of a word, as a password may have.
COMMENT = re.compile(r"""("[^"\n]*"|'[^'\n]*')|(?<!\S)#.*""")


def parse_flags(arguments: Sequence[str] | None = None) -> Flags:
    """The command line wins over the file in the data folder, and that over the one in the usual place."""
    parser = build_parser()
    given: dict[str, Any] = vars(parser.parse_args(arguments))
    for folder in dict.fromkeys([Flags(user_data_dir=given.get("user_data_dir")).paths.root, default_root()]):
        parser.prog = str(file := folder / FLAGS_FILE)  # so that a complaint names it
        saved = vars(parser.parse_args(_words_in(file)))
        given = saved | given | {"notices": (*saved.get("notices", ()), *given.get("notices", ()))}
    layers = sum(given.pop("gpu_layers", [values.ALL_LAYERS]))  # --pre_layer took a number for each card
    return Flags(**given, gpu_layers=None if layers >= values.ALL_LAYERS else layers)


def _words_in(file: Path) -> list[str]:
    try:
        words = shlex.shlex(COMMENT.sub(r"\1", file.read_text(encoding="utf-8-sig")), posix=True)
        words.whitespace_split, words.commenters = True, ""
        words.escape = ""  # a backslash is part of a Windows path, or ends a line
        return [word for word in words if word != "\\"]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (OSError, ValueError) as error:
        raise BadInput(f"Cannot read {file} ({error}); save it as UTF-8 text, with every quote closed.") from error


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="longtalk",
        description="Chat for hours with language models on your own computer.",
        usage="%(prog)s [flags]",
        epilog=f"Flags may also stand in {FLAGS_FILE}. Those of text-generation-webui are accepted.",
        argument_default=argparse.SUPPRESS,
    )

    model = parser.add_argument_group("choosing a model")
    model.add_argument("--model", help="a name under models/, a path, a hub name, or a remote server's address")
    model.add_argument("--model-menu", action="store_true", help="choose from a numbered list in the terminal")
    model.add_argument("--model-dir", type=Path, nargs="+", metavar="DIR", help="more folders that hold models")
    model.add_argument(
        "--lora", type=values.lora, nargs="+", metavar="NAME[:WEIGHT]", help="names under loras/, or paths"
    )
    model.add_argument("--lora-dir", type=Path, nargs="+", metavar="DIR", help="more folders that hold LoRAs")
    model.add_argument("--loader", metavar="NAME", help="only checked: the model's files decide")
    model.add_argument("--wbits", "--gptq-bits", type=int, metavar="N", help="only checked: the model's files decide")
    model.add_argument("--draft-model", metavar="NAME", help="a small model of the same family that guesses ahead")
    model.add_argument("--trust-remote-code", action="store_true", help="let models run their own Python code")
    model.add_argument("--remote-api-key", metavar="KEY", help="for a remote server that asks for one")

    memory = parser.add_argument_group("memory")
    _add_setting(memory, "--max-prompt-tokens", Settings, "the most that the model sees of a chat")
    memory.add_argument("--cpu", action="store_true", help="do not use the graphics card")
    memory.add_argument(
        "--gpu-memory",
        type=values.size,
        nargs="+",
        metavar="SIZE",
        help="the most to use of each card: 7, 7GiB, 2000MiB",
    )
    memory.add_argument("--cpu-memory", type=values.size, metavar="SIZE", help="the most to use of main memory")
    memory.add_argument(
        "--gpu-layers",
        "--pre_layer",
        "--n-gpu-layers",
        "--n_gpu_layers",
        type=values.layers,
        nargs="+",
        metavar="N",
        help="the most layers to put on the cards",
    )
    memory.add_argument(
        *("--ctx-size", "--n_ctx", "--max_seq_len"),
        type=values.checked(Settings, "max_prompt_tokens"),
        metavar="N",
        help="room for prompt and reply together",
    )
    memory.add_argument(
        "--cache-type", "--cache_type", type=values.cache_bits, metavar="16|8", help="bits for each value of the cache"
    )
    memory.add_argument("--disk", action="store_true", help="keep the layers that do not fit on the disk")
    memory.add_argument(
        "--cache_8bit", "--cache_4bit", dest="cache_type", action="store_const", const=8, help=argparse.SUPPRESS
    )
    memory.add_argument("--threads", type=values.threads, metavar="N", help="default: one for each core")
    memory.add_argument(
        "--idle-timeout", type=values.duration, metavar="MINUTES", help="unload an idle model until it is needed"
    )
    memory.add_argument("--plan", action="store_true", help="print how the model would fit, and exit")
    memory.add_argument("--json", action="store_true", help="print the result of --plan or --import as JSON")
    precision = memory.add_mutually_exclusive_group()
    precision.add_argument(
        "--quantize", dest="precision", type=values.bits, metavar="4|8", help="pack the weights as they load"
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
    chat.add_argument(
        "--extensions", nargs="+", metavar="NAME", help="turn these on; the Extensions tab turns them off"
    )

    _add_server_flags(parser)
    accept_old_flags(parser)
    return parser


def _add_server_flags(parser: argparse.ArgumentParser) -> None:
    server = parser.add_argument_group("server")
    server.add_argument("--listen-port", type=values.port, metavar="PORT", help=f"default: {Flags.listen_port}")
    server.add_argument("--api", action="store_true", help="serve on --api-port too")
    server.add_argument(
        "--api-port", "--api-blocking-port", type=values.port, metavar="PORT", help=f"default: {Flags.api_port}"
    )
    server.add_argument("--nowebui", action="store_true", help="serve only the API, on --api-port")
    server.add_argument("--auto-launch", action="store_true", help="open the page in the browser")
    server.add_argument("--user-data-dir", type=Path, metavar="DIR", help="where settings, chats and models are kept")
    server.add_argument("--settings", type=Path, metavar="FILE", help="use this file in place of settings.yaml")
    server.add_argument("--verbose", action="store_true", help="print every prompt")

    others = parser.add_argument_group("other computers (a password and a key are made up unless given)")
    others.add_argument("--listen", action="store_true", help="answer on the local network")
    others.add_argument("--listen-host", metavar="ADDRESS", help="answer on this address alone")
    others.add_argument("--share", "--public-api", action="store_true", help="get a public address from Gradio")
    others.add_argument("--gradio-auth", type=values.logins, metavar="NAME:PASSWORD", help="closes every route")
    others.add_argument(
        "--gradio-auth-path",
        dest="gradio_auth",
        type=values.logins_in_file,
        metavar="FILE",
        help="the same, from a file",
    )
    others.add_argument("--api-key", metavar="KEY", help="for the API")
    others.add_argument("--admin-key", metavar="KEY", help="for the API's routes that load and unload")


def _add_setting(group: argparse._ArgumentGroup, flag: str, schema: type[Schema], description: str) -> None:
    key = flag.removeprefix("--").replace("-", "_")
    group.add_argument(flag, type=values.checked(schema, key), metavar="N", help=description)
