import threading

from modules.contracts.messages import Message
from modules.conversation.prompt.window import Limits
from modules.runtime.chat_format import ChatFormat
from modules.runtime.read_ahead import ReadAhead
from tests.support.scripted import wait_until
from tests.support.windows import window_on


def prompts_after(model, turns):
    """Under a limit of 400 tokens, and 20 tokens a turn."""
    chat_format = ChatFormat(model, has_template=True)
    roles = ("user", "assistant")
    said = [Message(role, f"{role}{turn} " * 8) for turn in range(turns) for role in roles]

    def prompt_if_said(text):
        return window_on([*said, Message("user", text)], model, chat_format, Limits(400, 50, 1000), 0.25).ids

    return prompt_if_said


def read_ahead(model, prompt_if_said, typed="", is_wanted=True):
    before = set(threading.enumerate())
    ReadAhead(model, lambda: is_wanted).expect(prompt_if_said, typed)
    wait_until(lambda: set(threading.enumerate()) <= before)
    return [model.decode(ids) for ids in model.read_ahead]


def test_what_has_been_typed_is_read_and_nothing_after_it(model):
    (read,) = read_ahead(model, prompts_after(model, 3), "Tell me more")
    assert read.startswith("<user> user0") and read.endswith("<user> Tell me more")


def test_near_a_step_the_window_after_it_is_read_too_and_the_next_one_is_put_back(model):
    following, later, again = read_ahead(model, prompts_after(model, 18))
    assert following == again and following.startswith("<user> user0")
    assert "user0" not in later and later.endswith("assistant17  <end>\n<user>")


def test_nothing_is_read_when_it_is_turned_off_or_the_message_cannot_fit(model):
    assert read_ahead(model, prompts_after(model, 3), is_wanted=False) == []
    assert read_ahead(model, prompts_after(model, 3), "word " * 500) == []
