"""Lines of a reply that CommonMark would take apart."""

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, lheading
from markdown_it.rules_inline import StateInline, newline

MIN_UNDERLINE, MIN_INDENT = 4, 4


def lines_plugin(parser: MarkdownIt) -> None:
    parser.block.ruler.at("lheading", _underlined_heading)
    parser.inline.ruler.at("newline", _newline_with_indent)


def _underlined_heading(state: StateBlock, first: int, end_line: int, silent: bool) -> bool:
    """Under a line of text, "---" is a divider, "=" is a sign, and "-" is a list that has only just begun."""
    known = len(state.tokens)
    if not lheading(state, first, end_line, silent):
        return False
    if len(state.getLines(state.line - 1, state.line, 0, False).strip()) >= MIN_UNDERLINE:
        return True
    del state.tokens[known:]
    state.line = first
    return False


def _newline_with_indent(state: StateInline, silent: bool) -> bool:
    """Code that has no fence keeps its shape."""
    start = state.pos + 1
    if not newline(state, silent):
        return False
    indent = state.src[start : state.pos]
    if not silent and len(indent.expandtabs()) >= MIN_INDENT and not state.src.startswith(("$$", r"\["), state.pos):
        state.push("indent_open", "span", 1).attrSet("class", "verbatim")
        state.append_pending(indent)
        state.push("indent_close", "span", -1)
    return True
