import threading

from playwright.sync_api import expect

from tests.support.browser import PHONE

PASTED = "Why?\nclass Box:\n    def __init__(self): 2*3*4\n# C:\\Users\\sam\\_old"
WIDE = " + ".join(f"x_{{{index}}}" for index in range(40))
BEGINNING = f"1. See [this](http://a.example) and ${WIDE}$\n\n```python\nprint(1)\n```\n\n$$\\frac{{a}}"
END = f"{{b}} + \\boxed{{c}} + {WIDE}$$"


def test_pasted_code_and_formulas_are_right_on_a_phone_and_copy_gives_the_source(url, open_tab, model):
    model.script = ["<think>Hm.</think>", BEGINNING, gate := threading.Event(), END]
    tab = open_tab(url, **PHONE)
    tab.page.evaluate("delete Navigator.prototype.clipboard")  # as without HTTPS
    tab.box.fill(PASTED)
    tab.button("Send").click()
    reply = tab.page.locator(".turn.assistant")
    expect(reply.locator("figure")).to_be_visible()
    assert tab.messages.first.inner_text() == PASTED
    assert "frac" not in reply.inner_html()  # neither shown raw, nor sent along for Copy

    gate.set()
    expect(reply.locator("mfrac")).to_be_visible()
    expect(reply.locator(".formula")).to_have_count(2)
    expect(reply.locator("[notation=box]")).to_have_css("border-top-width", "1px")
    for formula in reply.locator(".formula").all():
        assert formula.evaluate("box => (box.scrollLeft = 100, box.scrollLeft)") == 100
    assert tab.page.locator(".chat .scroller").evaluate("box => box.scrollWidth <= box.clientWidth")

    for button, copied in (("Copy the text", BEGINNING + END), ("Copy", "print(1)\n")):
        tab.button(button).last.click()
        tab.box.fill("")
        tab.box.press("Control+V")
        expect(tab.box).to_have_value(copied)
