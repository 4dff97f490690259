"""Reads the value of each kind of flag, or says how to write it."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..contracts.errors import BadInput
from .controls import Schema
from .model_settings import ModelSettings
from .store import validated

ALL_LAYERS = 1 << 20


def checked(schema: type[Schema], key: str) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        try:
            return validated(schema, {key: value})[key]
        except BadInput as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return check


def lora(text: str) -> tuple[str, float]:
    name, _, weight = text.rpartition(":")
    try:
        adapter = {name: float(weight)} if name else {text: 1.0}
    except ValueError:  # the colon of a Windows path
        adapter = {text: 1.0}
    checked(ModelSettings, "loras")(adapter)
    return adapter.popitem()


def bits(text: str) -> str:
    if text not in ("4", "8"):
        raise argparse.ArgumentTypeError("choose 4 or 8")
    return f"{text}-bit"


def size(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([GM])(i?)B?)?", text, re.IGNORECASE)
    if not found:
        raise argparse.ArgumentTypeError("write a size such as 7, 7GiB or 2000MiB")
    is_decimal = text.lower().endswith("b") and not found[3]
    return int(float(found[1]) * (1000 if is_decimal else 1024) ** (2 if found[2] in ("M", "m") else 3))


def layers(text: str) -> int:
    if not re.fullmatch(r"-1|\d+", text):
        raise argparse.ArgumentTypeError("give a number of layers, or -1 for as many as fit")
    return ALL_LAYERS if text == "-1" else int(text)


def cache_bits(text: str) -> int:
    if not (found := re.fullmatch(r"(?:fp?|q|int)?(16|8|4)(?:_0|-?bit)?", text, re.IGNORECASE)):
        raise argparse.ArgumentTypeError("choose 16 or 8")
    return max(8, int(found[1]))  # there is no 4-bit cache, and 8 bits come nearest


def port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError("choose a number from 0 (any free port) to 65535")
    return int(text)


def threads(text: str) -> int | None:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError("give a number of threads, or 0 for one a core")
    return int(text) or None


def duration(text: str) -> float:
    """In seconds."""
    if not (found := re.fullmatch(r"(\d*\.?\d+) ?([smh]?)", text)):
        raise argparse.ArgumentTypeError("give minutes, or a time such as 90s or 2h")
    return float(found[1]) * {"s": 1, "h": 3600}.get(found[2], 60)


def logins(text: str) -> list[tuple[str, str]]:
    pairs = [entry.strip().partition(":") for entry in re.split("[,\n]", text.strip().strip('"')) if entry.strip()]
    if not pairs or not all(user and password for user, _, password in pairs):
        raise argparse.ArgumentTypeError("write name:password, with commas between several")
    return [(user, password) for user, _, password in pairs]


def logins_in_file(path: str) -> list[tuple[str, str]]:
    try:
        return logins(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {path} as UTF-8 text ({error})") from error
