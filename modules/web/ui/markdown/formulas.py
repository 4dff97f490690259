r"""Finds the formulas in a text: $…$ and \(…\) within a line, $$…$$ and \[…\] on display."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

import regex
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from .latex import finished_rows
from .mathml import Formula

CLOSERS = {"$$": "$$", r"\[": r"\]", r"\(": r"\)", "$": "$"}
DISPLAY_OPENERS = ("$$", r"\[")
CODE_SPAN = r"(?<!`)(?P<ticks>`++)[^`\n]++(?P=ticks)"

_OPENER = regex.compile(r"(?<!\$)\$\$(?!\$)|\\\[|\\\(|(?<![A-Za-z0-9$])\$(?!\$)")
# Each ends at the next opener of its kind, so that no text is searched twice.
_BODIES = {
    "$$": regex.compile(r"(?:[^\\$`]|\\.|\$(?!\$|\Z))*+", regex.DOTALL),
    r"\[": regex.compile(r"(?:[^\\`]|\\[^\[\]])*+"),
    r"\(": regex.compile(r"(?:[^\\`]|\\[^()])*+"),
    "$": regex.compile(r"(?:[^\\$`\n]|\\.)*+"),
}
_NEXT_MARK = regex.compile(rf"{CODE_SPAN}|(?P<opener>{_OPENER.pattern})|\\.")
_TEX = regex.compile(r"\\[a-zA-Z]|[=^_{]")
# Two words, an amount and a word, or the writing of a script that has no spaces.
_PROSE = regex.compile(
    r"\p{L}{2}[,.:;!?]? +\p{L}{2}|^ ?\d[\d,.]*+[kKmMbB]?[*)!?:;]* +\p{L}{2}"
    r"|[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}]"
)
_NEXT_PARAGRAPH = regex.compile(r"\n *+\n[ #*\d.-]*+\p{L}{2,}+[*,:]*+ \p{L}{2}")
_ALONE = regex.compile(r"(?<=^[ >]*)(?:\$\$|\\\[) *\n", regex.MULTILINE)
# What lies between two prices or two variables of a shell starts or ends as no formula does.
_FRAGMENT = regex.compile(r"""^\s*[)}/,;:]|[^\^_\\\s]\s*[-\N{EN DASH}+*/(,;:]\s*$|"|\*\*""")
_SPACED_PRICES = regex.compile(r"(?<=\d\s)|\$ [|,]|\$[^$]*?(?:\p{Ll}{3}|\b(?:or|to|in)\b|\| \$)")  # 5 $ or 6 $
_STARTS_PRICE_OR_VARIABLE = regex.compile(r"(?!(?:th|st|s)\b)[A-Za-z0-9{(_]")


class Found(NamedTuple):
    opener: str
    latex: str
    end: int
    is_closed: bool


def formulas_plugin(parser: MarkdownIt) -> None:
    parser.core.ruler.before("inline", "growing_text", _note_growing_text)
    parser.block.ruler.before("lheading", "formula_lines", _formula_lines, {"alt": ["paragraph"]})
    parser.inline.ruler.before("escape", "formula", _formula)
    parser.add_render_rule("formula", _render)


def formulas_of(tokens: Sequence[Token]) -> tuple[Formula, ...]:
    return tuple(each.meta["formula"] for token in tokens for each in token.children or () if each.type == "formula")


def formula_at(text: str, start: int, may_grow: bool = False) -> Found | None:
    """In a text that `may_grow`, a formula that runs to its end counts too."""
    if not (opening := _OPENER.match(text, start)):
        return None
    opener, closer = opening[0], CLOSERS[opening[0]]
    body = _BODIES[opener].match(text, opening.end())
    assert body  # it may be empty
    if _is_prose(opener, body[0], is_alone=bool(_ALONE.match(text, start))):
        return None
    if text.startswith(closer, body.end()):
        found = Found(opener, body[0], body.end() + len(closer), is_closed=True)
        return found if _is_formula(found, text, start) else None
    if may_grow and text[body.end() : body.end() + 2] in ("", "\\", closer[0]):
        return Found(opener, body[0], len(text), is_closed=False)
    return None


def _is_prose(opener: str, latex: str, is_alone: bool) -> bool:
    """Once it is true it stays true as the text grows, so what has been shown is not taken back."""
    if _NEXT_PARAGRAPH.search(latex):  # the closer was forgotten
        return True
    if is_alone or opener == r"\(" or (opener == r"\[" and latex[:1].isspace()):
        return False
    return bool(_PROSE.search(_TEX.split(latex, maxsplit=1)[0]))


def _is_formula(found: Found, text: str, start: int) -> bool:
    opener, latex = found.opener, found.latex
    if not latex.strip():
        return False
    if opener == r"\[":  # also Markdown's way to write a bracket: \[1\], \[sic\]
        return not latex.isalnum()
    if opener == "$$":
        return not text.startswith("$", found.end) and (bool(_TEX.search(latex)) or not _FRAGMENT.search(latex))
    if opener == "$":
        is_padded = latex[0].isspace()
        return not (
            is_padded != latex[-1].isspace()
            or _STARTS_PRICE_OR_VARIABLE.match(text, found.end)
            or ("\\" not in latex and _FRAGMENT.search(latex))
            or (is_padded and not _TEX.search(latex) and _SPACED_PRICES.match(text, start))
        )
    return True


def _note_growing_text(state: StateCore) -> None:
    last = next((token for token in reversed(state.tokens) if token.content), None)
    if state.env["is_writing"] and last and last.type == "inline":
        state.env["growing"] = last.content


def _formula(state: StateInline, silent: bool) -> bool:
    if state.src[state.pos] not in "$\\":
        return False
    may_grow = state.src is state.env.get("growing")
    if may_grow and state.pos == len(state.src) - 1:  # perhaps the first half of an opener
        state.pos += 1
        return True
    found = formula_at(state.src, state.pos, may_grow)
    if not found or found.end > state.posMax:
        return False
    if not silent:
        token = state.push("formula", "math", 0)
        # What stands in for a formula that fails. An unfinished one has not failed yet.
        token.content = state.src[state.pos : found.end] if found.is_closed else ""
        is_display = found.opener in DISPLAY_OPENERS
        latex = found.latex if found.is_closed else finished_rows(found.latex) if is_display else ""
        token.meta["formula"] = Formula(latex.strip(), is_display)
    state.pos = found.end
    return True


def _formula_lines(state: StateBlock, first: int, end_line: int, silent: bool) -> bool:
    """Makes one paragraph of the lines that a formula spans, or its "=" would be a heading and its "+ b" a list."""
    line, position = first, state.bMarks[first]
    while mark := _NEXT_MARK.search(state.src, position, state.eMarks[line]):
        found = mark["opener"] and formula_at(state.src, mark.start(), state.env["is_writing"])
        position = found.end if found else mark.end()
        if not found:
            continue
        may_have_gaps = found.opener in DISPLAY_OPENERS and found.latex.lstrip(" ").startswith("\n")
        while state.eMarks[line] < min(position, len(state.src) - 1):
            line += 1
            if line >= end_line or (state.isEmpty(line) and not may_have_gaps):
                return False
    if line == first:
        return False
    if not silent:
        state.push("paragraph_open", "p", 1)
        inline = state.push("inline", "", 0)
        inline.content, inline.children = state.getLines(first, line + 1, state.blkIndent, False).strip(), []
        state.push("paragraph_close", "p", -1)
        state.line = line + 1
    return True


def _render(_: Any, tokens: Sequence[Token], index: int, __: Any, env: Mapping[str, Any]) -> str:
    token = tokens[index]
    formula: Formula = token.meta["formula"]
    if formula.latex and (mathml := env["mathml"].get(formula)):
        return f'<span class="formula{" display" * formula.is_display}" dir="ltr">{mathml}</span>'
    return f'<code class="verbatim">{escape(token.content)}</code>' if token.content else ""
