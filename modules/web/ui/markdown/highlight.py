"""Syntax highlighting, in time that is in proportion to the code.

Lexers are made of regular expressions. On the wrong text many take quadratic time or worse, and hold the GIL meanwhile.
"""

from functools import lru_cache
from html import escape
from typing import NamedTuple

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from ....runtime.limited_process import LimitedProcess, LimitExceeded

MAX_BLOCK_CHARACTERS = 20_000
# For all blocks of a text together. The first is for compiling their lexers.
BASE_SECONDS, SECONDS_PER_CHARACTER = 0.2, 20e-6
MAX_BYTES = 256 << 20


class Code(NamedTuple):
    text: str
    language: str


def highlighted(blocks: list[Code]) -> dict[Code, str]:
    """The HTML of each block. Where colours would cost too much, it has none."""
    wanted = tuple(block for block in blocks if block.language and len(block.text) <= MAX_BLOCK_CHARACTERS)
    return {block: escape(block.text) for block in blocks} | (_within_limits(wanted) if wanted else {})


@lru_cache(maxsize=64)  # a reply is rendered many times as it grows, and again whenever its chat is opened
def _within_limits(blocks: tuple[Code, ...]) -> dict[Code, str]:
    try:
        return _PROCESS.call(blocks, BASE_SECONDS + SECONDS_PER_CHARACTER * sum(len(block.text) for block in blocks))
    except LimitExceeded, OSError:
        return {}


def _highlight_all(blocks: tuple[Code, ...]) -> dict[Code, str]:
    return {block: _highlight(block) for block in blocks}


@lru_cache(maxsize=32)  # the finished blocks of a growing reply
def _highlight(block: Code) -> str:
    try:
        lexer = get_lexer_by_name(block.language, stripnl=False)
    except ClassNotFound:
        return escape(block.text)
    return str(highlight(block.text, lexer, HtmlFormatter(nowrap=True, classprefix="syntax-")))


_PROCESS = LimitedProcess(_highlight_all, MAX_BYTES)
