from html.parser import HTMLParser

from hypothesis import given
from hypothesis import strategies as st

from modules.web.ui.markdown import render_markdown

PIECES = [
    *("<img src=x onerror=go()>", "<script>go()</script>", "![a](http://other.example/a.png)", "[a](javascript:go())"),
    *('[a](http://a" onclick="go())', "<http://a>", "```", '```"><img>', "```html\n", "\n", "    ", "`", "*", "> "),
    *("[a](/gradio_api/x)", "![<b>](data:image/png;base64,AA)", "|a|\n|-|\n", "&lt;img&gt;"),
]
TAGS = {"p", "br", "a", "em", "strong", "code", "pre", "span", "figure", "figcaption", "button", "blockquote"}
TAGS |= {"table", "thead", "tbody", "tr", "th", "td", "ul", "li", "hr"}


class Inspector(HTMLParser):
    def handle_starttag(self, tag, attributes):
        assert tag in TAGS
        assert dict(attributes).keys() <= {"href", "target", "rel", "class", "type", "data-action", "tabindex"}
        assert dict(attributes).get("href", "http://").startswith("http://")


@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_whatever_is_written_stays_text(text):
    Inspector().feed(render_markdown(text))


def test_code_is_highlighted_while_its_fence_is_still_open():
    assert '<span class="syntax-k">def</span>' in render_markdown("```python\ndef f(")


def test_no_line_of_a_story_vanishes():
    assert "[Narrator]: http://a" in render_markdown("[Narrator]: http://a")
