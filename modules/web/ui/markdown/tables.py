"""Tables that lose no text, break a cell's line at <br>, and stay in proportion to their source."""

from itertools import pairwise

import regex
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_core import StateCore

from .formulas import CODE_SPAN, formula_at

# A cell is three tokens, and one that is written out takes two characters or more.
TOKENS_PER_CHARACTER, SPARE_TOKENS = 2, 1_000
HIDDEN_PIPE = "\0"  # the parser has replaced any that the text had

_DELIMITER_ROW = regex.compile(r"(?=.*\|)(?=.*-)[-:|>\s]++")
_MARK = regex.compile(rf"(?P<code>{CODE_SPAN})|\\.|\$")
_PIPE = regex.compile(r"(?<!\\)\|")
_BREAK = regex.compile(r"<br ?/?>", regex.IGNORECASE)


def tables_plugin(parser: MarkdownIt) -> None:
    parser.core.ruler.before("block", "hide_pipes", _hide_pipes)
    parser.core.ruler.after("block", "restore_pipes", _restore_pipes)
    parser.core.ruler.after("inline", "cell_breaks", _break_lines_in_cells)
    # A table asks the rules that end a quote whether it ends too.
    parser.block.ruler.push("sparse_table", _ends_sparse_table, {"alt": ["blockquote"]})


def _hide_pipes(state: StateCore) -> None:
    """The parser would split P(A|B), and drop the cells that a row has too many."""
    lines, columns = state.src.split("\n"), 0
    for index, line in enumerate(lines):
        if not line.strip("> \t"):
            columns = 0
        elif index and _DELIMITER_ROW.fullmatch(line):
            columns = len(regex.findall("-+", line))
            lines[index - 1] = _with_own_pipes_hidden(lines[index - 1], columns)
        elif columns:
            lines[index] = _with_own_pipes_hidden(line, columns)
    state.src = "\n".join(lines)


def _with_own_pipes_hidden(row: str, columns: int) -> str:
    pieces, done = [], 0
    for mark in _MARK.finditer(row):
        if mark.start() < done:
            continue
        if mark["code"]:
            pieces += [row[done : mark.start()], _PIPE.sub(HIDDEN_PIPE, mark[0])]
            done = mark.end()
        elif found := formula_at(row, mark.start()):
            pieces += [row[done : mark.start()], row[mark.start() : found.end].replace("|", HIDDEN_PIPE)]
            done = found.end
    row = "".join(pieces) + row[done:]
    content = row.rstrip("| \t")
    cells = _PIPE.split(content)
    last = columns if row.lstrip("> \t").startswith("|") else columns - 1
    if len(cells) <= last + 1:
        return row
    return "|".join([*cells[:last], HIDDEN_PIPE.join(cells[last:])]) + row[len(content) :]


def _restore_pipes(state: StateCore) -> None:
    for token in state.tokens:
        token.content, token.info = token.content.replace(HIDDEN_PIPE, "|"), token.info.replace(HIDDEN_PIPE, "|")


def _break_lines_in_cells(state: StateCore) -> None:
    for cell, inline in pairwise(state.tokens):
        if cell.type not in ("th_open", "td_open"):
            continue
        children, inline.children = inline.children or [], []
        for child in children:
            first, *others = _BREAK.split(child.content) if child.type == "text" else [child.content]
            child.content = first
            inline.children.append(child)
            for line in others:
                inline.children += [child.copy(type="hardbreak", content=""), child.copy(content=line)]


def _ends_sparse_table(state: StateBlock, line: int, _: int, silent: bool) -> bool:
    """A short row is filled up with cells, so a wide table can have a cell for each pair of its characters.

    Once the text so far no longer pays for the cells, the remaining rows are shown as a paragraph.
    """
    most_tokens = SPARE_TOKENS + TOKENS_PER_CHARACTER * state.eMarks[line]
    return silent and state.parentType == "table" and len(state.tokens) > most_tokens
