"""Markdown as HTML in which whatever a model or a user wrote can only ever be text."""

from collections.abc import Sequence
from functools import lru_cache
from html import escape
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

# Longer texts are shown as they are: some lexers take quadratic time.
MAX_HIGHLIGHTED_CHARACTERS = 20_000
MAX_FORMATTED_CHARACTERS = 200_000


def render_markdown(text: str) -> Markup:
    if len(text) > MAX_FORMATTED_CHARACTERS:
        return Markup('<p class="verbatim">{}</p>').format(text)
    return Markup(_PARSER.render(text))


@lru_cache(maxsize=8)  # a reply is rendered many times as it grows, and its finished blocks stay the same
def _highlighted(code: str, language: str) -> str:
    if len(code) > MAX_HIGHLIGHTED_CHARACTERS:
        return escape(code)
    try:
        lexer = get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return escape(code)
    return str(highlight(code, lexer, HtmlFormatter(nowrap=True, classprefix="syntax-")))


def _code_block(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
    language = next(iter(tokens[index].info.split()), "")
    return (
        f'<figure class="code"><figcaption><span>{escape(language)}</span>'
        '<button type="button" data-action="copy">Copy</button></figcaption>'
        f'<pre tabindex="0"><code>{_highlighted(tokens[index].content, language)}</code></pre></figure>'
    )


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
for _kind, _rule in {
    "fence": _code_block,
    "code_block": _code_block,
    "link_open": _link,
    "image": _image_as_link,
}.items():
    _PARSER.add_render_rule(_kind, _rule)
