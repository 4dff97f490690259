"""Scripts as they are written for text-generation-webui, in the chat, the notebook and the API."""

import re
import sys
from contextlib import contextmanager

import pytest

from modules.contracts.messages import Reasoning, Text
from modules.conversation.storage.pages import Page
from modules.runtime.process import WorkerProcess
from tests.support.files import ROOT
from tests.support.scripted import messages_of, say, texts_of, wait_until
from tests.support.servers import client_of

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def using(start_app, install):
    @contextmanager
    def start(*sources, **options):
        for number, source in enumerate(sources):
            install(f"s{number}", source)
        with start_app("--extensions", *(f"s{number}" for number in range(len(sources))), **options) as app:
            yield app

    return start


def in_the_notebook(app, text):
    page = app.notebook.save(Page("", 0, "", text))
    app.notebook.write(page.id)
    wait_until(lambda: not app.notebook.is_writing(page.id))
    return app.notebook.store.passage(page.id).text


def through_the_api(app, route="chat/completions", **body):
    answer = client_of(app, with_page=False).post(f"/v1/{route}", json=body)
    return "".join(re.findall(r'"(?:content|text)": ?"(.*?)"', answer.text))


def test_the_example_shows_every_hook_in_the_order_of_the_calls(start_app, tmp_path, capsys):
    (tmp_path / "settings.yaml").write_text("example-trace: true\nexample-signature: '!'")
    with start_app("--extensions", "example") as app:
        client = client_of(app)
        assert texts_of(app, say(app, None, "Hi")) == ["Hi", "Very well.!"]
        assert client.get("/extensions/example/tokens?text=a b").json() == {"tokens": 2}
    called = re.findall(r"example: (\w+)", capsys.readouterr().out)
    assert called == re.findall(r'trace\("(\w+)"\)', (ROOT / "extensions/example/script.py").read_text())
    assert len(called) == 13


def test_the_ten_lines_in_the_manual_work(using):
    source = re.search(r"```python\n(.*?)```", (ROOT / "docs/extensions.md").read_text("utf-8"), re.S)[1]
    with using(source) as app:
        assert texts_of(app, say(app, None, "Hi")) == ["Hi", "Very well. Arr!"] and len(source.splitlines()) <= 10


OLD = "def input_modifier(string): return f'({string})'\ndef output_modifier(string): return string.upper()"
NEW = """
def input_modifier(string, state, is_chat=False): return f"{string} by {state['name1']} {is_chat}"
def output_modifier(string, state, is_chat=False): return string + " <b>"
"""


def test_old_and_new_signatures_are_chained_everywhere(using, model):
    model.script = ["a < b", " & c's"]
    with using(OLD, NEW) as app:
        chat = say(app, say(app, None, "Hi"), "More")
        assert texts_of(app, chat) == ["Hi", "A < B & C'S <b>", "More", "A < B & C'S <b>"]
        assert "(Hi) by User True <end>\n<assistant> a < b & c's <end>" in model.last_prompt
        app.chats.continue_reply(chat)
        app.chats.wait(chat)
        assert texts_of(app, chat)[-1] == "A < B & C'SA < B & C'S <b>"
        app.chats.edit(messages_of(app, chat)[0].id, "Ho")
        say(app, app.chats.branch(messages_of(app, chat)[1].id), "On")
        assert "(Ho) by User True <end>\n<assistant> a < b" in model.last_prompt

        assert in_the_notebook(app, "Once") == "A < B & C'S <b>" and model.last_prompt == "(Once) by User False"
        for stream in (False, True):
            assert through_the_api(app, messages=HELLO, stream=stream) == "A < B & C'S <b>"
            assert "(Hello) by User True" in model.last_prompt
            assert through_the_api(app, "completions", prompt="Once", stream=stream) == "A < B & C'S <b>"


def test_history_state_input_and_prefix_shape_one_prompt(using, model):
    source = """
    def history_modifier(history):
        history["internal"].insert(0, ["Invented", "Indeed"])
        return history
    def state_modifier(state):
        state.update(temperature=1.5, context="Be odd.", custom_stopping_strings='" well"', note="mine")
        return state
    def chat_input_modifier(text, visible_text, state): return f"{text} {state['note']}", f"{visible_text}?"
    def bot_prefix_modifier(string): return f"{string} *glad*"
    """
    with using(source) as app:
        chat = say(app, None, "Hi")
        assert texts_of(app, chat) == ["Hi?", "Very"] and model.requests[-1].sampling.temperature == 1.5
        said = "<system> Be odd. <end>\n<user> Invented <end>\n<assistant> Indeed <end>\n<user> Hi mine <end>\n"
        assert model.last_prompt == f"{said}<assistant>*glad*"
        app.chats.regenerate(chat)
        app.chats.wait(chat)
        assert (
            model.requests[-1].ids
            == model.requests[0].ids
            == app.chats.prompt_for(app.chats.chat(chat), app.models.require()).ids
        )
        assert app.settings.current.temperature == 0.7


@pytest.mark.parametrize(
    "source",
    [
        "def custom_generate_chat_prompt(user_input, state, **kwargs): return 'filler ' * 500 + user_input",
        "def history_modifier(history): return {'internal': [['a b c', 'd e f']] * 500, 'visible': []}",
        "def state_modifier(state): return state | {'truncation_length': 9999, 'chat_prompt_size': 9999}",
        "def bot_prefix_modifier(string, state): return 'filler ' * 500",
        "def setup(host): host.add_context(lambda moment: ['x y z'] * 500, heading='H', share=0.5)",
    ],
)
def test_the_limit_is_enforced_after_every_hook(using, model, source):
    with using(source) as app:
        app.settings.update(max_prompt_tokens=60)
        chat = None
        for _ in range(8):
            chat = say(app, chat, "Tell me more")
        through_the_api(app, messages=HELLO, max_prompt_tokens=1000)
    assert len(model.requests) == 9 and 40 < max(len(request.ids) for request in model.requests) <= 60
    assert not app.extensions.problems


def test_the_facade_builds_our_prompt_from_a_scripts_state(using, model):
    source = """
    import copy
    from modules import chat, shared
    from modules.logging_colors import logger
    from modules.text_generation import decode, encode, generate_reply, get_max_prompt_length

    def custom_generate_chat_prompt(user_input, state, **kwargs):
        logger.info("Building")
        state = copy.deepcopy(state)
        facts = (shared.model_name, shared.settings["seed"], shared.args.verbose, get_max_prompt_length(state))
        state["context"] += "".join(f" {fact}" for fact in facts)
        return chat.generate_chat_prompt(decode(encode(user_input)[0][:1]), state, **kwargs)
    """
    with using(source) as app:
        say(app, None, "One two")
    assert (
        model.last_prompt
        == "<system> You are a helpful assistant. tiny -1 False 8192 <end>\n<user> One <end>\n<assistant>"
    )


@pytest.mark.parametrize(
    "parameters",
    [
        "question, original, state, stops, is_chat",
        "question, original, seed, state, eos_token=None, stopping_strings=None",
    ],
)
def test_a_script_can_answer_in_place_of_the_model(using, model, parameters):
    source = f"""
    def custom_generate_reply({parameters}):
        yield "Searching"
        yield original
        yield f"{{original}} {{state['name2']}}"
    """
    with using(source) as app:
        assert texts_of(app, say(app, None, "Hi"))[-1] == "Hi Assistant" == in_the_notebook(app, "Hi")
        assert through_the_api(app, messages=HELLO, stream=True) == "Hello Assistant"
    assert not model.requests


FAULTS = {
    "from modules import shared\ndef input_modifier(text): return shared.model": "shared.model belongs to",
    "from modules.models import load_model\ndef history_modifier(history): load_model()": "load_model belongs",
    "import modules.training": "No module named 'modules.training'",
    "def output_modifier(text): return 5": "must return str, not int",
    "def chat_input_modifier(text, visible, state): return [1, 2, 3]": r"in chat_input_modifier\(\)",
    "def state_modifier(state): state['temperature'] = 'hot'": "state that cannot be used.*Temperature",
    "def custom_generate_reply(*_):\n    raise OSError('No line')\n    yield": r"No line \(script.py, line 2\)",
    "def setup(host): host.add_context(lambda moment: 1 / 0, heading='H')": "while it added context",
}


def test_the_chat_goes_on_without_a_script_that_fails(using, model):
    with using(*FAULTS) as app:
        assert texts_of(app, say(app, None, "Hi")) == ["Hi", "Very well."]
        assert model.requests[0].sampling.temperature == 0.7
        for number, cause in enumerate(FAULTS.values()):
            assert any(
                re.match(f"The extension s{number} .*{cause}", problem) for problem in app.extensions.problems
            ), cause


def test_params_are_settings_and_extensions_are_remembered(using, start_app, tmp_path):
    with using("params = {'word': 'a', 'n': 1, 'file': None}\ndef output_modifier(_): return params['word']") as app:
        app.extensions.running[-1].params.update(word="no: é", file=sys.stdout)
    assert "s0-word:" in (saved := (tmp_path / "settings.yaml").read_text(encoding="utf-8")) and "s0-file" not in saved
    with start_app() as app:
        assert texts_of(app, say(app, None, "Hi"))[-1] == "no: é"
        app.extensions.use([])
        assert texts_of(app, say(app, None, "Hi"))[-1] == "Very well."


def test_an_installed_package_is_found_and_can_ask_the_model_during_a_request(start_app, model, tmp_path, monkeypatch):
    (record := tmp_path / "site" / "asker-1.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text("Name: asker\nVersion: 1")
    (record / "entry_points.txt").write_text("[longtalk.extensions]\nasker = asker_script")
    (record.parent / "asker_script.py").write_text(
        "from longtalk.plugins import Message\nhosts = []\ndef setup(host): hosts.append(host)\n"
        "def input_modifier(text): return hosts[0].generate([Message('user', text)], max_new_tokens=2)"
    )
    monkeypatch.syspath_prepend(record.parent)
    with start_app("--extensions", "asker") as app:
        assert through_the_api(app, messages=HELLO) == "Very well." and "<user> Very well <end>" in model.last_prompt


LOADER = """
from longtalk.contracts.generation import Done, Started, Token
from longtalk.contracts.models import ModelInfo

class Parrot:
    info = ModelInfo(1000, "a perch", has_template=False)
    def __init__(self, word): self.word = word
    def encode(self, text, literal=False): return list(map(ord, text))
    def decode(self, ids): return "".join(map(chr, ids))
    def count(self, texts): return list(map(len, texts))
    def generate(self, request, cancel): yield from (Started(0), Token(self.word), Done("stop"))

def load(spec, report):
    return [Parrot(open(spec.location).read())] * 2
"""


def test_a_script_reads_a_messages_position_under_its_released_name(using):
    source = (
        "def setup(host): global HOST; HOST = host\n"
        "def output_modifier(string): return str([m.place for m in HOST.messages(HOST.chats()[0])])"
    )
    with using(source) as app:
        assert texts_of(app, say(app, None, "Hi"))[-1] == "[0, 1]"


def test_a_script_can_add_a_loader(start_app, install, tmp_path):
    install("birds", LOADER, file="loader.py")
    install(
        "birds",
        "from pathlib import Path\ndef setup(host): host.add_loader('.parrot', Path(__file__).with_name('loader.py'))",
    )
    (tmp_path / "models" / "polly.parrot").write_text("Crackers")
    with start_app("--model", "polly.parrot", "--extensions", "birds", launch=WorkerProcess) as app:
        assert texts_of(app, say(app, None, "Hi"))[-1] == "Crackers" and "polly.parrot" in app.library.models()


def test_pins_stay_when_a_script_rewrites_the_history(using, model):
    with using("def history_modifier(history): history['internal'][:] = history['internal'][-1:]") as app:
        chat = say(app, None, "Remember this")
        app.chats.set_pinned(messages_of(app, chat)[0].id, True)
        for text in ("Forget this", "Recent", "Newest"):
            say(app, chat, text)
    assert re.findall(r"<user> (\w+)", model.last_prompt) == ["Remember", "Recent", "Newest"]


def test_a_prefix_may_open_the_reasoning_and_continue_keeps_what_was_thought(using, model):
    model.next_scripts = [[" so"], [" yes", "</think>", "Three"]]
    with using('def bot_prefix_modifier(string): return f"{string} <think>Hm,"') as app:
        chat = say(app, None, "Hi")
        app.chats.continue_reply(chat)
        app.chats.wait(chat)
        assert messages_of(app, chat)[-1].parts == (Reasoning("so yes"), Text("Three"))
        assert model.last_prompt.endswith("<think>\nso")
