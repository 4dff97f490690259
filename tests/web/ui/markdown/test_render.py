from html import escape
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modules.web.ui.markdown.render import render_markdown, render_typed

PIECES = [
    *("<img src=x onerror=go()>", "<script>go()</script>", "![a](http://other.example/a.png)", "[a](javascript:go())"),
    *('[a](http://a" onclick="go())', "<http://a>", "```", '```"><img>', "```html\n", "\n", "    ", "`", "*", "> "),
    *("[a](/gradio_api/x)", "![<b>](data:image/png;base64,AA)", "|a|\n|-|\n", "&lt;img&gt;"),
    *("$", "$$", r"\(", r"\)", "\\", r"$\text{<img src=x>}$", r"$\href{//a}{b}$", r'$\operatorname{"><img>}$', "|"),
    *(r"$\style{color:red}{a}$", r"$\eqref{a}$", r"\text{", "}", "<br>", "\0"),
]
TAGS = {"p", "br", "a", "em", "strong", "code", "pre", "span", "figure", "figcaption", "button", "blockquote"}
TAGS |= {"table", "thead", "tbody", "tr", "th", "td", "ul", "li", "hr", "math", "mi", "mo", "mn", "mtext", "mrow"}
TAGS |= {"mspace", "mtable", "mtr", "mtd"}
ATTRIBUTES = {"href", "target", "rel", "class", "type", "data-action", "tabindex", "dir", "display", "displaystyle"}
ATTRIBUTES |= {"scriptlevel", "stretchy", "form", "lspace", "rspace", "width", "mathvariant"}


class Inspector(HTMLParser):
    def handle_starttag(self, tag, attributes):
        assert tag in TAGS
        assert dict(attributes).keys() <= ATTRIBUTES
        assert dict(attributes).get("href", "http://").startswith("http://")


@settings(deadline=None)  # the first block of code starts a process
@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_whatever_is_written_stays_text(text):
    for html in (render_markdown(text), render_markdown(text, is_writing=True), render_typed(text)):
        Inspector().feed(html)
        assert "\0" not in html


def test_code_is_highlighted_while_its_fence_is_still_open():
    assert '<span class="syntax-k">def</span>' in render_markdown("```python\ndef f(")


def test_no_line_of_a_story_vanishes():
    assert "[Narrator]: http://a" in render_markdown("[Narrator]: http://a")


@pytest.mark.parametrize("quote", ["", "> "])
@pytest.mark.parametrize("tables", [1, 20])
def test_sparse_tables_give_html_in_proportion_and_lose_no_row(tables, quote):
    lines = ["|a" * 250, "|:-" * 250, *["row"] * 250, ""] * tables
    html = render_markdown(text := "\n".join(quote + line for line in lines))
    assert len(html) < 40 * len(text)
    assert html.count("row") == 250 * tables


def test_a_long_table_with_empty_cells_and_some_short_rows_stays_whole():
    html = render_markdown("|a|b|c|d|\n|-|-|-|-|\n" + "|1| | | |\n|Part two|\n" * 500)
    assert html.count("<td>") == 4_000 and "<p>" not in html


def test_code_that_a_lexer_is_slow_on_is_shown_plain_and_later_code_is_not():
    code = "x" + "\n" * 19_000 + "<b>\n"
    html = render_markdown(f"**Look**\n```c\n{code}```")
    assert "<strong>" in html and f"<code>{escape(code)}</code>" in html
    assert '<span class="syntax-kt">int</span>' in render_markdown("```c\nint after;\n```")
