"""Markdown as HTML in which whatever a model or a user wrote can only ever be text."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token
from markupsafe import Markup

from .highlight import Code, highlighted

MAX_FORMATTED_CHARACTERS = 200_000
# A cell is three tokens, and one that is written out takes two characters or more.
TOKENS_PER_CHARACTER, SPARE_TOKENS = 2, 1_000


def render_markdown(text: str) -> Markup:
    if len(text) > MAX_FORMATTED_CHARACTERS:
        return Markup('<p class="verbatim">{}</p>').format(text)
    tokens = _PARSER.parse(text)
    blocks = [_code_of(token) for token in tokens if token.type in ("fence", "code_block")]
    return Markup(_PARSER.renderer.render(tokens, _PARSER.options, {"code": highlighted(blocks)}))


def _code_of(token: Token) -> Code:
    return Code(token.content, language=next(iter(token.info.split()), ""))


def _code_block(_: Any, tokens: Sequence[Token], index: int, __: Any, env: Mapping[str, Any]) -> str:
    code = _code_of(tokens[index])
    return (
        f'<figure class="code"><figcaption><span>{escape(code.language)}</span>'
        '<button type="button" data-action="copy">Copy</button></figcaption>'
        f'<pre tabindex="0"><code>{env["code"][code]}</code></pre></figure>'
    )


def _ends_sparse_table(state: StateBlock, line: int, _: int, silent: bool) -> bool:
    """A short row is filled up with cells, so a wide table can have a cell for each pair of its characters.

    Once the text so far no longer pays for the cells, the remaining rows are shown as a paragraph.
    """
    most_tokens = SPARE_TOKENS + TOKENS_PER_CHARACTER * state.eMarks[line]
    return silent and state.parentType == "table" and len(state.tokens) > most_tokens


def _open_link(address: object) -> str:
    return f'<a href="{escape(str(address))}" target="_blank" rel="noopener noreferrer">'


def _link(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
    return _open_link(tokens[index].attrs["href"])


def _image_as_link(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
    """Loading a picture would tell its host that, and when, the chat was read."""
    return f"{_open_link(tokens[index].attrs['src'])}{escape(tokens[index].content or 'picture')}</a>"


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:  # noqa: N802
        return url.lower().startswith(("http://", "https://", "mailto:"))


_PARSER = _Parser("js-default", {"html": False, "breaks": True})
_PARSER.disable("reference")  # "[Narrator]: Hello" is a line of a story, and would vanish as a link's definition
# A table asks the rules that end a quote whether it ends too.
_PARSER.block.ruler.push("sparse_table", _ends_sparse_table, {"alt": ["blockquote"]})
for _kind, _rule in {
    "fence": _code_block,
    "code_block": _code_block,
    "link_open": _link,
    "image": _image_as_link,
}.items():
    _PARSER.add_render_rule(_kind, _rule)
