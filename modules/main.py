"""Where Longtalk starts."""

import io
import sys
from collections.abc import Sequence

from .config.command_line import parse_flags
from .contracts.errors import LongtalkError


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a Windows console cannot print every name
    try:
        flags = parse_flags(arguments)
        from .app import run  # only now, so that --help answers at once

        run(flags)
    except LongtalkError as error:
        sys.exit(str(error))
