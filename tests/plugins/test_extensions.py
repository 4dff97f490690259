import re

from modules.conversation.characters import Character
from modules.conversation.records import NewChat, NewMessage
from tests.support.servers import client_of


def test_a_script_is_given_the_host_and_its_places_in_the_page(start_app, install, tmp_path):
    install(
        "roll_call",
        "import gradio as gr\nparams = {'display_name': 'Roll call', 'is_tab': True}\n"
        "def ui(host): gr.Textbox(label='Who is here')",
    )
    install("my notes", "WORD = 'né'", file="words.py")
    install(
        "my notes",
        """
        from longtalk.plugins import BadInput
        from .words import WORD

        def setup(host):
            def note(name: str):
                if not (known := [each for each in host.characters() if each.name == name]):
                    raise BadInput("Who?")
                (host.data_folder() / "note.txt").write_text(host.messages(host.chats(known[0])[0])[-1].content)
                return host.address
            host.add_route("note", note, methods=["POST"])

        def custom_css():
            return f".{WORD} {{}}"
        """,
    )
    install("gallery", "def custom_js(): return 'mine()'")
    install("unwanted", "raise SystemExit")
    with start_app("--extensions", "roll_call", "my notes", load=False) as app:
        amy = app.characters.save(Character("Amy"))
        app.chats.store.create(NewChat("Hers", [NewMessage("user", ["Hello"])], amy.id))
        app.chats.store.create(NewChat("Another", [NewMessage("user", ["Bye"])]))
        client = client_of(app)
        assert client.post("/extensions/my notes/note?name=Amy").json() == "/extensions/my%20notes"
        assert (tmp_path / "extension-data" / "my notes" / "note.txt").read_text() == "Hello"
        refusal = client.post("/extensions/my notes/note?name=Bo")
        assert (refusal.status_code, refusal.text) == (400, "Who?")

        config = client.get("/config").json()
        assert {"Roll call", "Who is here"} <= {part["props"].get("label") for part in config["components"]}
        assert ".né {}" in config["css"] and "mine()" in config["js"] and ".portrait" not in config["css"]
        assert app.extensions.problems == []


FAULTS = {
    "absent": (None, r"is not installed: there is no .*script\.py\. Installed: .*gallery"),
    "syntax": ("\ndef ui(:", r"imported and is turned off: SyntaxError: .*script\.py, line 2"),
    "package": ("import no_such_package", "needs the Python package no_such_package"),
    "exits": ("import sys\nsys.exit('No key')", r"SystemExit: No key \(script\.py, line 2\)"),
    "setup": ("def setup():\n    1 / 0\ndef custom_css(): return '.left-over {}'", r"in setup\(\).*ZeroDivision"),
    "ui": ("import gradio as gr\ndef ui():\n    with gr.Row():\n        gr.Oops()", r"in ui\(\).*Oops.*line 4"),
    "css": ("def custom_css(): return 5", "must return str, not int"),
    "route": ("def setup(host): host.add_route('/', lambda: {}['x'])", "to answer a request: KeyError"),
}


def test_each_fault_is_named_with_its_cause_and_the_rest_goes_on(start_app, install):
    for name, (source, _) in FAULTS.items():
        if source:
            install(name, source)
    with start_app("--extensions", *FAULTS, load=False) as app:
        client = client_of(app)
        assert client.get("/extensions/route/").status_code == 500
        assert client.get("/extensions/gallery/cards").status_code == 200
        assert ".left-over" not in client.get("/config").json()["css"]
        assert [extension.host.name for extension in app.extensions.running] == ["gallery", "route"]
        for name, (_, cause) in FAULTS.items():
            (problem,) = [problem for problem in app.extensions.problems if f"The extension {name} " in problem]
            assert re.search(cause, problem)
