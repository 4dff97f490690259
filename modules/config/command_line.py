"""The flags, as CMD_FLAGS.txt and the command line give them."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..contracts.errors import BadInput
from . import flag_values
from .flag_parser import FLAGS_FILE, build_parser
from .flags import Flags
from .paths import default_root

# Not a # in quotes or in the middle of a word, as a password may have.
COMMENT = re.compile(r"""("[^"\n]*"|'[^'\n]*')|(?<!\S)#.*""")


def parse_flags(arguments: Sequence[str] | None = None) -> Flags:
    """The command line wins over the file in the data folder, and that over the one in the usual place."""
    parser = build_parser()
    parsed: dict[str, Any] = vars(parser.parse_args(arguments))
    for folder in dict.fromkeys([Flags(user_data_dir=parsed.get("user_data_dir")).paths.root, default_root()]):
        parser.prog = str(file := folder / FLAGS_FILE)  # so that a complaint names it
        saved = vars(parser.parse_args(_words_in(file)))
        parsed = saved | parsed | {"notices": (*saved.get("notices", ()), *parsed.get("notices", ()))}
    layers = sum(parsed.pop("gpu_layers", [flag_values.ALL_LAYERS]))  # --pre_layer took a number for each GPU
    return Flags(**parsed, gpu_layers=None if layers >= flag_values.ALL_LAYERS else layers)


def _words_in(file: Path) -> list[str]:
    try:
        words = shlex.shlex(COMMENT.sub(r"\1", file.read_text(encoding="utf-8-sig")), posix=True)
        words.whitespace_split, words.commenters = True, ""
        words.escape = ""  # a backslash is part of a Windows path, or ends a line
        return [word for word in words if word != "\\"]
    except FileNotFoundError, NotADirectoryError:
        return []
    except (OSError, ValueError) as error:
        raise BadInput(f"Cannot read {file} ({error}); save it as UTF-8 text, with every quote closed.") from error
