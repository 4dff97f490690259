import json
import re
from html import escape, unescape

import pytest

from modules.web.ui.markdown.mathml import MAX_FORMULA_CHARACTERS
from modules.web.ui.markdown.render import render_markdown, render_typed
from tests.support.files import shared


def read(html):
    return unescape(re.sub("<[^>]*>", "", html)).strip()


def formulas(html):
    return [read(each) for each in re.findall("<math.*?</math>", html)]


@pytest.mark.parametrize("render", [render_markdown, render_typed])
@pytest.mark.parametrize(
    ("text", "is_display"),
    [("$a^2$", False), ("$ a^2 $", False), (r"\(a^2\)", False), ("$$a^2$$", True), ("\\[\na^2\n\\]", True)],
)
def test_each_delimiter_is_typeset(render, text, is_display):
    html = render(f"So {text}, *then*")
    assert "<msup><mi>a</mi><mn>2</mn></msup>" in html and "<em>then</em>" in html
    assert ('display="block"' in html) == is_display


@pytest.mark.parametrize(
    "text",
    [
        *("$5 and $10", "$5-$10", "$5 - $10", "from $5 to 10$", "5$ or 6$", "5 $ à 6 $", "$ 5 + $ 6", "US$5/US$6"),
        *("$1,000.50 ($2,000)", "$5/month, $50/year", "价格是$5，不是$", "price ($) and cost ($)", "$$ or $$$"),  # noqa: RUF001
        *("$HOME/$USER", "$PATH:$HOME", "${a}${b}", "$a = $b", "$a_b = $c_d", "a $$ place and a $$ bar", "$5\n6$"),
    ],
)
def test_prices_and_variables_are_left_alone(text):
    assert read(render_markdown(text)) == text


@pytest.mark.parametrize("text", ["Price: $$\nThe Mill\nPrice: $$\nThe end", "$$\na\n\nAnd then\n\n$$\n\nThe end"])
@pytest.mark.parametrize("is_writing", [False, True])
def test_a_stray_opener_swallows_no_prose(text, is_writing):
    assert read(render_markdown(text, is_writing)).split() == text.split()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("In $ or $, and in $ ABC $ or $ ab + cd $", ["ABC", "ab+cd"]),
        ("It costs $5, so $x$ is $2y$.", ["x", "2y"]),
        ("the $n$th, 设$x$为, **$y$**, $5$ and $0^+$", ["n", "x", "y", "5", "0+"]),
        ("`$a$` and `$$`\n\n```\n$$b$$\n```\n$c$", ["c"]),
        ("So: $$\na\n=\nb\n+ c\n\n> d\n$$ and $e$", ["a=b+c>d", "e"]),
        ("1. One\n   \\[\n   a\n   + b\n   \\]\n2. Two\n\\[\nc\n\\]", ["a+b", "c"]),
        ("> $$\n> a\n> + b\n> $$", ["a+b"]),
        (r"$50% + a$ and $\$5$", ["50%+a", "$5"]),
        (r"$$\text{a_b&cd} \text{if$x$}$$", ["a_b&cdifx"]),
        (r"$$a &= b \\[2pt] &= c \tag{7}$$", ["a=b=c(7)"]),
        (r"$$\begin{equation}\begin{split}a &= \color{red}{b}\end{split}\label{x}\end{equation}$$", ["a=b"]),
        (r"$$\sum_{\substack{a\\b}} \mbox{c} \Large \smash{1}$$", ["∑abc1"]),
    ],
)
def test_formulas_are_found_as_models_write_them(text, expected):
    assert formulas(render_markdown(text)) == expected


@pytest.mark.parametrize(
    "latex",
    [
        r"\frac{a}",
        r"\unknown *a* <b>",
        r"\href{javascript:go()}{a}",
        r"\def\a#1{\a{#1#1}}\a x",
        "x^{" * 100 + "x" + "}" * 100,
        "{" * (MAX_FORMULA_CHARACTERS - 1) + "x",
        "x+" * MAX_FORMULA_CHARACTERS + "x",
        r"\begin{aligned}" + "&" * 1000 + r"\end{aligned}",
    ],
    ids=lambda latex: latex[:20],
)
def test_a_formula_that_fails_is_shown_as_its_source_and_harms_no_other(latex):
    html = render_markdown(rf"\({latex}\) and $y$")
    assert escape(rf"\({latex}\)") in html and formulas(html) == ["y"]


def test_a_formula_brings_no_markup_colour_link_or_huge_length():
    html = render_markdown(r"$\text{<img src=x>}\textcolor{white}{a}\hspace{-999em}\raisebox{99em}{b}\eqref{tabs}$")
    assert "&lt;img" in html and "<math" in html
    assert not re.search("<img|<a |href|color|99", html)


def test_a_growing_reply_never_shows_latex_and_never_takes_a_formula_back():
    reply = (
        "Let $2x + 1 = y$ and \\(a \\ne 0\\), so $ b^2 $:\n\n$$\nE\n=\nmc^2\n$$\n\n- Then\n  \\[\n  \\begin{aligned}\n"
        "  a &= \\frac{1}{2} \\\\\n  b &= 3\n  \\end{aligned}\n  \\]\n\n| a |\n|-|\n| $c_1$ |\n\nDone: \\[ z \\]"
    )
    frames = [render_markdown(reply[:end], is_writing=True) for end in range(len(reply) + 1)]
    for frame in frames:
        assert not re.search(r"[$\\^_{]|<h\d", frame), frame
    counts = [frame.count("<math") for frame in frames]
    assert counts == sorted(counts) and counts[-1] == 7
    assert any(formulas(frame)[-1:] == ["a=12"] for frame in frames)  # a row is shown once it is finished
    assert frames[-1] == render_markdown(reply)


def test_a_price_is_held_back_for_a_word_and_a_stopped_formula_is_shown():
    assert read(render_markdown("It is $5 or", is_writing=True)) == "It is $5 or"
    assert read(render_markdown("It is $5.\n\nSo", is_writing=True)) == "It is $5.\nSo"
    assert read(render_markdown(r"So \(\frac{a")) == r"So \(\frac{a"
    assert read(render_markdown("So \\[\n\\frac{a")) == "So \\[\n\\frac{a"


def test_the_reported_cases():
    cases = json.loads(shared("samples/reported/markdown_cases.json").read_text(encoding="utf-8"))
    html = render_markdown(cases["latex"])
    area, matrix, energy = formulas(html)
    assert (area, energy) == ("A=πr2", "E=mc2") and matrix.startswith("S={x") and html.count("<mtd") == 4
    assert read(render_typed(cases["pasted_code"])) == cases["pasted_code"]
    assert read(render_markdown(cases["pasted_code"])) == cases["pasted_code"].replace("# ", "")  # a reply's heading
    assert read(render_markdown(cases["arithmetic"])) == cases["arithmetic"]
    assert "Ferry<br>\nMill" in render_markdown(cases["table_br"])
