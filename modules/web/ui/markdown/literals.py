"""Backslashes, stars and underscores that are part of a path or of code, and so are not Markdown."""

from functools import lru_cache

import regex
from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, escape

_LITERAL = regex.compile(
    r"""
      (?: \b[A-Za-z]: | %\w++% | (?<![\w.])\.\.? | (?<![\w\\])\\(?=\\\w) )    # C:\Program Files\_old\*.txt
      (?: \\[\w.$()-]++(?:\ [\w.()-]++){0,3}+(?=\\) )*+ \\ (?:\*(?=\.))? [\w.$-]*+
    | \b\w++ \\[^\W_][\w.-]*+ (?:\\[\w.-]*+)++                                # src\app\_private
    | \bhttps?://[^\s<>*`\\$\]]*[^\W_]
    | \b__(?:[a-z][a-z\d]*+(?:_[a-z\d]++)*+|[A-Z]++(?:_[A-Z]++)*+)__\b        # __init__
    | (?<=[\w)\]][./])_++(?=\w)                                               # self._cache
    | (?<!\*)(?:\*args|\*\*kwargs)\b(?!\*)
    | (?<![\w*.!?)"])\*\.(?:\*|[a-z])  |  (?<=/)\*\*?(?=/)  |  \*\*/\*(?!\*)  # *.py, src/**/*.js
    | (?<!\S)/\*++(?!\S)  |  (?<!\S)\*++/                                     # /* a comment */
    | \(\*\)  |  \[\*\]  |  "\*"  |  '\*'                                     # COUNT(*)
    | (?<=[(^/"'])\.\*(?=[)$/"'?])                                            # ^(.*)$
    | ¯\\_\(.\)_/¯
    """,
    regex.VERBOSE,
)
# CommonMark drops the backslash before any punctuation. These are the escapes that a writer of Markdown has need of.
_ESCAPE = regex.compile(
    r"""
      \\[*_`#|$~<>&%\n]
    | \\\[(?=[^\\\n]*+\\\])  |  (?<=\\\[[^\\\n]*)\\\]    # in pairs, or it is half of a formula
    | (?<=^\ *\d+)\\[.)]  |  (?<=^\ *)\\[-+]             # what would start a list
    """,
    regex.VERBOSE | regex.MULTILINE,
)


def literals_plugin(parser: MarkdownIt) -> None:
    parser.inline.ruler.after("text", "literal", _literal)
    parser.inline.ruler.at("escape", _needed_escape)


@lru_cache(maxsize=8)  # asked at each mark of one paragraph
def _literal_positions(text: str) -> frozenset[int]:
    return frozenset(position for match in _LITERAL.finditer(text) for position in range(*match.span()))


def _literal(state: StateInline, silent: bool) -> bool:
    return state.src[state.pos] in "\\*_" and state.pos in _literal_positions(state.src) and keep(state, silent, 1)


def _needed_escape(state: StateInline, silent: bool) -> bool:
    if state.src.startswith("\\\\", state.pos):
        return keep(state, silent, 2)
    return state.src[state.pos] == "\\" and bool(_ESCAPE.match(state.src, state.pos)) and escape(state, silent)


def keep(state: StateInline, silent: bool, length: int) -> bool:
    """Takes the next characters as text."""
    if not silent:
        state.append_pending(state.src[state.pos : state.pos + length])
    state.pos += length
    return True
