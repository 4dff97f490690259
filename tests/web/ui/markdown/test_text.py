"""What is written is what is read."""

import re
from html import unescape

import pytest

from modules.web.ui.markdown.render import render_markdown, render_typed

both = pytest.mark.parametrize("render", [render_markdown, render_typed])


def inside(html):
    return unescape(re.fullmatch(r"<p[^>]*>(.*)</p>\n", html, re.DOTALL)[1])


def cells(table):
    return re.findall(r"<td>(.*?)</td>", render_markdown(table), re.DOTALL)


@both
@pytest.mark.parametrize(
    "text",
    [
        *("2*3*4 = 24", "2 * 3 * 4", "so 2**3**2 is", "so a*b*c", "so x**2 + y**2", "so (a+b)*(c+d)*(e+f)"),
        *("so 2*-3*4", "width*height*depth", "so 2*π*r", "5%*3*2", "so 2*x + 3*y", "计算2*3*4的值", "A* and B*"),
        *("snake_case_name", "a_1 + b_1", "call __init__ or __post_init__", "see __FILE__", "self._a and b_"),
        *("use f(*args,**kwargs)", "use COUNT(*), SUM(*)", "all *.py,*.js", "in src/**/*.js and lib/*/a", "*.* or *.*"),
        *("a /* note */ b", "match ^(.*)-(.*)$", "f**k this s**t", "好~~你好~~", "имя_для_файла"),
        *(r"C:\Users\sam\.config\_old", r"C:\Program Files (x86)\_a\b_", r"\\server\share\$Recycle.Bin"),
        *(r"in .\_build\*.txt", r"%APPDATA%\_cache", r"src\app\__init__.py", r"match \d+\.\d+\\", r"¯\_(ツ)_/¯"),
        "http://a.example/_x_/y",
    ],
)
def test_arithmetic_code_and_paths_keep_every_character(render, text):
    assert inside(render(text)) == text


@both
@pytest.mark.parametrize(
    "marked",
    [
        *("<em>waves</em> Hello", "<em>smiles.</em>Hello", "Hello<em>waves</em>", '"Hi."<em>nods</em>"Bye."'),
        *("<em>writes 2*3 down</em>", "<em>(sighs)</em>I see", "<em>улыбается</em>", "<em>تبتسم</em> مرحبا"),
        *("他<em>笑了</em>说", "<em>微笑。</em>你好<em>点头。</em>再见", "彼女は<em>「はい」</em>と言った"),
        *("<strong>注意：</strong>这是", '<strong>"안녕"</strong>이라고', "他说<strong>“好”</strong>。"),  # noqa: RUF001
        *("<em>ยิ้ม!</em>สวัสดี", "<em>मुस्कुराती है।</em>नमस्ते", "<strong>Note:</strong>text", "<strong>S</strong>ystem"),
        *("<strong>1</strong>st", "<strong>2*3</strong> is 6", r"<strong>C:\a\_b</strong>", "<em>笑</em>2<em>笑</em>"),
        *("<em>a <strong>b</strong> c</em>", '<em>says "<em>no</em>" twice</em>', "<em>args</em>", "(<em>a</em>)"),
        *("<em>waves</em>.then", "<strong>a</strong>/<strong>b</strong>", "<strong>http://a.example/b</strong>"),
    ],
)
def test_actions_and_bold_work_in_any_script(render, marked):
    assert inside(render(re.sub("</?em>", "*", re.sub("</?strong>", "**", marked)))) == marked


def test_markdowns_own_escapes_and_marks_still_work():
    html = render_markdown(r"\*a\* snake\_case \$5 \[1\] _b_ __Big one__ ~~c~~")
    assert inside(html) == "*a* snake_case $5 [1] <em>b</em> <strong>Big one</strong> <s>c</s>"


@pytest.mark.parametrize(
    "text",
    [
        "class Box:\n    def __eq__(self):\n\n\n\treturn _a_ * `b`\n# path\n- one\n3. two\n> three\n---\nend",
        'int *a, b* c;\nname=`date`\nprint("*a*", "$x$")\n$ echo *a*\n  $a$',
        "Traceback\n    f(x)\n    ~~~~^^^\n~~~\nError: a \\* b &amp; <b> \\\nend",
    ],
)
def test_what_a_user_pastes_is_shown_as_typed(text):
    assert inside(render_typed(text)) == text


def test_a_user_still_has_code_formulas_and_links():
    html = render_typed("Why `a`?\n```python\ndef f(): ...\n```\nx = $y^2$\n$$\na\n$$\n[it](http://a.example)")
    assert "<code>a</code>" in html and 'class="syntax-k"' in html and html.count("<math") == 2 and "<a " in html


def test_a_reply_keeps_its_indents_signs_and_dividers():
    assert '<span class="verbatim">    </span>pass' in render_markdown("if a:\n    pass")
    assert inside(render_markdown("a\n=\nb")) == "a<br>\n=<br>\nb"
    assert render_markdown("Done.\n---\nTitle\n=====") == "<p>Done.</p>\n<hr>\n<h1>Title</h1>\n"


def test_br_breaks_a_line_in_a_cell_and_is_text_elsewhere():
    assert cells("|a|b|\n|-|-|\n|c<br>d<BR />e|`<br>`|") == ["c<br>\nd<br>\ne", "<code>&lt;br&gt;</code>"]
    assert "&lt;br&gt;" in render_markdown("the <br> tag")


def test_a_table_loses_nothing_to_a_pipe():
    table = "| Price ($) | Cost ($) |\n|-|-|\n| `a|b` | `c\\|d` |\n| 1 | 2 | 3 |\n|$5|$6|\n| $P(A|B)$ | $\\|x\\|$ |"
    *plain, given, norm = cells(table)
    assert plain == ["<code>a|b</code>", "<code>c|d</code>", "1", "2 | 3", "$5", "$6"]
    assert "<mi>B</mi>" in given and "‖" in norm
    assert "|-|\n| `a|b` | c |" in render_markdown("```\n|a|\n|-|\n| `a|b` | c |\n```")
