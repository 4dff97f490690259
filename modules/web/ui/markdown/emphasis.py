"""Which stars begin and end emphasis.

CommonMark's rule pairs the stars of 2*3*4, and misses those beside punctuation in a script that has no spaces.
"""

import regex
from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, emphasis, strikethrough

_UNSPACED = r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_OPERAND = rf"(?:(?!{_UNSPACED})[\p{{L}}\p{{N}}])"
_LETTER = r"[a-z\p{Greek}]"

# Each is matched where a run of stars starts.
_OPERATOR = regex.compile(rf"(?<={_OPERAND}|[)\]%°]|\w')\*\*?(?:{_OPERAND}|[(\[√]|[-+.$][\w(])")
_PRODUCT = regex.compile(
    rf"(?<=[\d)]|\b{_LETTER})\*(?:[\d(]|-\d|{_LETTER}\b)|(?<=\d)\*{_LETTER}|(?<={_OPERAND})\*\*?\d"
)
_GLUED_ACTION = regex.compile(r"(?<=\p{L}{2})(\*\*?)\p{L}{2}[\p{L} ]*+[.!]?\1(?![\w*(])")  # Hello*waves*
_OPENS = regex.compile(rf"(?<={_UNSPACED})\*++\S|\*++{_UNSPACED}")
_CLOSES = regex.compile(rf"""(?<=[^\s\p{{Ps}}\p{{Pi}}"'/-])\*|(?<=[^\s\p{{Ps}}\p{{Pi}}])\*++{_UNSPACED}""")


def emphasis_plugin(parser: MarkdownIt) -> None:
    parser.inline.ruler.at("emphasis", _emphasis)
    parser.inline.ruler.at("strikethrough", _strikethrough)


def _emphasis(state: StateInline, silent: bool) -> bool:
    text, start, known = state.src, state.pos, len(state.delimiters)
    if not emphasis.tokenize(state, silent):
        return False
    if text[start] == "*":
        run = state.delimiters[known:]
        is_operator = _OPERATOR.match(text, start) and not _GLUED_ACTION.match(text, start)
        opens = not is_operator and (run[0].open or _OPENS.match(text, start))
        closes = not _PRODUCT.match(text, start) and (run[0].close or _CLOSES.match(text, start))
        for delimiter in run:
            delimiter.open, delimiter.close = bool(opens), bool(closes)
    return True


def _strikethrough(state: StateInline, silent: bool) -> bool:
    """Tildes after a word draw it out~~ and strike nothing."""
    start, known = state.pos, len(state.delimiters)
    if not strikethrough.tokenize(state, silent):
        return False
    for delimiter in state.delimiters[known:]:
        delimiter.open &= not state.src[start - 1 : start].isalpha()
    return True
