"""A user's message. It is often pasted code or a log, so its lines, indents and backslashes stay as they are."""

import regex
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, fence
from markdown_it.rules_inline import StateInline

from .literals import keep

_CODE_LINE = regex.compile(
    r"""
    (?! \ *+ (?: \$\$ | \\[\[(] | \*\w.*\*$ ) )      # neither a formula nor an action,
    (?! .* (?<!\S) \$ [^$\n\\^]*+ [\\^] [^$\n]*+ \$ )  # nor a line with TeX in it
    (?: (?:\t|\ \ ) .*+                              # indented
      | .*+ (?<= [;{}] | \): )                       # ends as a statement does
      | [\w$][\w.\[\]]*+ (?: \( | \ ?[-+:]?= ) .*+   # starts with a call or an assignment
      | (?: \$\ [a-z.] | >>>\ ) .*+ (?<!\$.+\$.*)    # follows a prompt
    )
    """,
    regex.VERBOSE | regex.MULTILINE,
)


def typed_plugin(parser: MarkdownIt) -> None:
    parser.disable(["escape", "entity", "newline", "image", "autolink"])
    parser.block.ruler.at("fence", _backtick_fence)
    parser.block.ruler.at("paragraph", _lines_up_to_a_fence)
    parser.block.ruler.enableOnly(["fence", "paragraph"])
    parser.inline.ruler.before("text", "code_line", _code_line)


def _backtick_fence(state: StateBlock, line: int, end_line: int, silent: bool) -> bool:
    """A row of tildes is more often a divider, or a part of Python's traceback."""
    return state.src.startswith("`", state.bMarks[line] + state.tShift[line]) and fence(state, line, end_line, silent)


def _lines_up_to_a_fence(state: StateBlock, first: int, end_line: int, _: bool) -> bool:
    fences = (line for line in range(first + 1, end_line) if _backtick_fence(state, line, end_line, silent=True))
    state.line = next(fences, end_line)
    state.push("paragraph_open", "p", 1).attrSet("class", "verbatim")
    inline = state.push("inline", "", 0)
    inline.content, inline.children = state.getLines(first, state.line, 0, False).rstrip(), []
    state.push("paragraph_close", "p", -1)
    return True


def _code_line(state: StateInline, silent: bool) -> bool:
    if state.pos and state.src[state.pos - 1] != "\n":
        return False
    line = _CODE_LINE.match(state.src, state.pos, state.posMax)
    return bool(line and line[0] and keep(state, silent, len(line[0])))
