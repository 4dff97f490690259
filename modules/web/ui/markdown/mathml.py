"""LaTeX as MathML that holds nothing but a formula.

math-core is native code, where a stack overflow or a failed allocation ends the process, so it runs in a child.
"""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from html import escape
from html.parser import HTMLParser
from typing import NamedTuple

from math_core import LatexError, LatexToMathML

from ....runtime.limited_process import LimitedProcess, LimitExceeded
from .latex import MACROS, normalized

MAX_FORMULA_CHARACTERS = 5_000
MAX_DEPTH = 64  # of elements
HTML_PER_CHARACTER, SPARE_HTML = 40, 400
BASE_SECONDS, SECONDS_PER_CHARACTER = 0.5, 100e-6  # for all formulas of a text together
MAX_BYTES = 256 << 20
STACK_BYTES = 64 << 20  # enough for the longest formula, were it all braces

_ELEMENTS = re.compile(
    "math|mi|mn|mo|mtext|mspace|mrow|mstyle|mfrac|msqrt|mroot|msub|msup|msubsup|munder|mover|munderover"
    "|mmultiscripts|mprescripts|mtable|mtr|mtd|mpadded|mphantom|menclose"
    "|b|i|em|code"  # within mtext
)
_RENAMED = {"menclose": "mrow"}  # Chromium does not draw it, so the style sheet does, in every browser
# Layout alone: no id, link or colour, and no length of ten units or more.
_VALUE = r"(?:[a-z]+|[+-]?\d(?:\.\d+)?(?:r?em|ex|px|pt)?)"
_VALUES = rf"{_VALUE}(?: {_VALUE})*"
_ATTRIBUTE = re.compile(
    "(?:display|displaystyle|scriptlevel|mathvariant|form|stretchy|symmetric|largeop|movablelimits|accent|accentunder"
    f"|lspace|rspace|minsize|maxsize|width|height|depth|voffset|linethickness|notation|columnspan)={_VALUES}"
)
_DECLARATION = re.compile(
    "(?:text-align|justify-items|math-shift|math-style|font-weight|font-style|width|margin-left"
    f"|(?:padding|border)-(?:top|right|bottom|left)): ?{_VALUES}"
)
# A macro that doubles its argument fills the memory in thirty steps.
_DEFINITION = re.compile(r"\\(?:[egx]?def|(?:future)?let|(?:new|renew|provide)command|DeclareMathOperator)(?![a-zA-Z])")
_CONVERTER = LatexToMathML(macros=MACROS, allow_unreliable_rendering=True, fancy_error=False)


class Formula(NamedTuple):
    latex: str
    is_display: bool


@lru_cache(maxsize=64)  # a reply is rendered many times as it grows, and again whenever its chat is opened
def typeset(formulas: tuple[Formula, ...]) -> dict[Formula, str]:
    """The MathML of each formula that has one."""
    if not (wanted := {formula for formula in formulas if len(formula.latex) <= MAX_FORMULA_CHARACTERS}):
        return {}
    try:
        return _PROCESS.call(wanted, BASE_SECONDS + SECONDS_PER_CHARACTER * sum(len(each.latex) for each in wanted))
    except LimitExceeded, OSError:
        return {}


def _convert_all(formulas: set[Formula]) -> dict[Formula, str]:
    threading.stack_size(STACK_BYTES)
    with ThreadPoolExecutor(max_workers=1) as thread:
        return thread.submit(lambda: {each: mathml for each in formulas if (mathml := _convert(each))}).result()


@lru_cache(maxsize=1024)  # the finished formulas of a growing reply
def _convert(formula: Formula) -> str | None:
    if _DEFINITION.search(formula.latex):
        return None
    try:
        mathml = _CONVERTER.convert_with_local_state(normalized(formula.latex), displaystyle=formula.is_display)
    except LatexError:
        return None
    sanitizer = _Sanitizer()
    sanitizer.feed(mathml)
    html = "".join(sanitizer.pieces)
    is_in_proportion = len(html) <= SPARE_HTML + HTML_PER_CHARACTER * len(formula.latex)
    return html if is_in_proportion and sanitizer.deepest <= MAX_DEPTH else None


class _Sanitizer(HTMLParser):
    """Writes the library's output anew, from the elements and attributes that are listed above."""

    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self.deepest = self._depth = 0

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if not _ELEMENTS.fullmatch(tag):
            return
        kept = {name: value for name, value in attrs if _ATTRIBUTE.fullmatch(f"{name}={value}")}
        declarations = (each.strip() for each in (dict(attrs).get("style") or "").split(";"))
        if style := ";".join(filter(_DECLARATION.fullmatch, declarations)):
            kept["style"] = style
        self.pieces += ["<", _RENAMED.get(tag, tag), *(f' {name}="{value}"' for name, value in kept.items()), ">"]
        self._depth += 1
        self.deepest = max(self.deepest, self._depth)

    def handle_endtag(self, tag: str) -> None:
        if _ELEMENTS.fullmatch(tag):
            self.pieces.append(f"</{_RENAMED.get(tag, tag)}>")
            self._depth -= 1

    def handle_data(self, data: str) -> None:
        self.pieces.append(escape(data))


_PROCESS = LimitedProcess(_convert_all, MAX_BYTES)
