"""Puts the parsers together, and draws code and links."""

from collections.abc import Callable, Mapping, Sequence
from html import escape
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

from .emphasis import emphasis_plugin
from .formulas import formulas_of, formulas_plugin
from .highlight import Code, highlighted
from .lines import lines_plugin
from .literals import literals_plugin
from .mathml import typeset
from .tables import tables_plugin
from .typed import typed_plugin

MAX_FORMATTED_CHARACTERS = 200_000


def render_markdown(text: str, is_writing: bool = False) -> Markup:
    """What a model wrote. While it `is_writing`, a formula at the end is held back as far as it is unfinished."""
    return _render(_MARKDOWN, text, is_writing)


def render_typed(text: str) -> Markup:
    """What a user wrote: as typed, but for emphasis, links, formulas and code in backticks."""
    return _render(_TYPED, text, is_writing=False)


def _render(parser: MarkdownIt, text: str, is_writing: bool) -> Markup:
    if len(text) > MAX_FORMATTED_CHARACTERS:
        return Markup('<p class="verbatim">{}</p>').format(text)
    tokens = parser.parse(text, {"is_writing": is_writing})
    blocks = [_code_of(token) for token in tokens if token.type in ("fence", "code_block")]
    drawn = {"code": highlighted(blocks), "mathml": typeset(formulas_of(tokens))}
    return Markup(parser.renderer.render(tokens, parser.options, drawn))


def _code_of(token: Token) -> Code:
    return Code(token.content, language=next(iter(token.info.split()), ""))


def _code_block(_: Any, tokens: Sequence[Token], index: int, __: Any, env: Mapping[str, Any]) -> str:
    code = _code_of(tokens[index])
    return (
        f'<figure class="code"><figcaption><span>{escape(code.language)}</span>'
        '<button type="button" data-action="copy">Copy</button></figcaption>'
        f'<pre tabindex="0"><code>{env["code"][code]}</code></pre></figure>'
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


def _parser(*own_plugins: Callable[[MarkdownIt], None]) -> MarkdownIt:
    parser = _Parser("js-default", {"html": False, "breaks": True})
    parser.disable("reference")  # "[Narrator]: Hello" is a line of a story, and would vanish as a link's definition
    for plugin in (literals_plugin, emphasis_plugin, formulas_plugin, *own_plugins):
        parser.use(plugin)
    rules = {"fence": _code_block, "code_block": _code_block, "link_open": _link, "image": _image_as_link}
    for kind, rule in rules.items():
        parser.add_render_rule(kind, rule)
    return parser


_MARKDOWN, _TYPED = _parser(lines_plugin, tables_plugin), _parser(typed_plugin)
