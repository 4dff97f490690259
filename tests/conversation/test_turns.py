"""What can be done to the messages of a chat, and what the model then receives."""

import threading

import pytest

from modules.contracts.errors import BadInput
from modules.contracts.messages import Reasoning, Text
from modules.contracts.models import ModelInfo
from modules.conversation.records import NewChat, NewMessage
from tests.support.scripted import messages_of, say, texts_of, wait_until


def test_versions_edits_and_removals_keep_the_later_turns_and_reach_the_prompt(app, model):
    chats, chat = app.chats, say(app, say(app, None, "One"), "Two")
    question, reply, *_ = messages_of(app, chat)
    model.script = ["Otherwise"]
    chats.regenerate(chat, reply.id)
    app.chats.wait(chat)
    assert model.requests[-1].ids == model.requests[0].ids
    chats.edit(question.id, "Uno")
    chats.edit(question.id, "Eins")  # from a tab that has not seen the first edit
    assert texts_of(app, chat) == ["Eins", "Otherwise", "Two", "Very well."]

    chats.choose_version(messages_of(app, chat)[0].id, 2)
    chats.choose_version(messages_of(app, chat)[1].id, 3)  # past the last is the first
    chats.set_deleted((two := messages_of(app, chat)[2]).id, True)
    say(app, chat, "Three")
    assert [word in model.last_prompt for word in ("Uno", "Eins", "Otherwise", "Two")] == [True, False, False, False]
    chats.set_deleted(two.id, False)
    assert texts_of(app, chat) == ["Uno", "Very well.", "Two", "Very well.", "Three", "Otherwise"]
    with pytest.raises(BadInput, match="cannot be empty"):
        chats.edit(two.id, " ")


def test_a_branch_is_a_copy_that_goes_its_own_way(app):
    chat = say(app, say(app, None, "One"), "Two")
    app.chats.store.set_note(chat, "Rain.")
    app.chats.edit(messages_of(app, chat)[1].id, "Edited")
    branch = say(app, app.chats.branch(messages_of(app, chat)[1].id), "Elsewhere")
    assert texts_of(app, branch) == ["One", "Edited", "Elsewhere", "Very well."]
    assert texts_of(app, chat) == ["One", "Edited", "Two", "Very well."]
    assert (messages_of(app, branch)[1].versions, app.chats.chat(branch).note) == (2, "Rain.")


def test_removing_a_reply_in_mid_word_removes_only_that_and_a_restart_erases_it(start_app, model, tmp_path):
    model.script = ["Unrepeatable", threading.Event()]
    with start_app() as app:
        chat = app.chats.send(None, "Hi")
        wait_until(lambda: texts_of(app, chat)[-1])
        app.chats.set_deleted(messages_of(app, chat)[-1].id, True)
        assert texts_of(app, chat) == ["Hi"] and not app.chats.is_writing(chat)
    model.script = ["Fine"]
    with start_app() as app:
        app.chats.regenerate(chat)
        app.chats.wait(chat)
        assert texts_of(app, chat) == ["Hi", "Fine"]
    assert b"Unrepeatable" not in (tmp_path / "chats.sqlite3").read_bytes()


def test_a_reply_can_be_begun_and_continued(app, model):
    model.script = [" and on"]
    chat = app.chats.send(None, "Go", beginning="On ")
    app.chats.wait(chat)
    app.chats.continue_reply(chat)
    app.chats.wait(chat)
    assert model.last_prompt.endswith("<assistant>On and on")
    assert texts_of(app, chat) == ["Go", "On and on and on"]


@pytest.mark.parametrize("question_words", [1, 64])
def test_a_reply_larger_than_the_window_goes_on_from_its_end(start_app, model, question_words):
    model.info = ModelInfo(256, "a script", has_template=True)
    model.script = [" more"]
    story = " ".join(f"word{number}" for number in range(300))
    with start_app() as app:
        app.settings.update(max_new_tokens=180)
        turn = [NewMessage("user", ["Tell " * question_words]), NewMessage("assistant", [story])]
        chat = app.chats.store.create(NewChat("Story", turn))
        app.chats.continue_reply(chat)
        app.chats.wait(chat)
        assert texts_of(app, chat)[-1] == f"{story} more"
    assert 50 < len(model.requests[0].ids) <= 256 - 180
    assert model.last_prompt.endswith("word298 word299") and "helpful assistant" in model.last_prompt
    assert ("Tell" in model.last_prompt) == (question_words == 1)


def test_impersonating_writes_the_users_turn_and_saves_nothing(app, model):
    chat = say(app, None, "Hi")
    model.script = [" think", " so.", "\n", "Assistant", ":", " No."]
    assert "".join(app.chats.impersonate(chat, "I", threading.Event())) == " think so."
    assert model.last_prompt.endswith("Very well. <end>\n<user> I")
    assert texts_of(app, chat) == ["Hi", "Very well."]


@pytest.mark.parametrize("template_opens_it", [False, True])
def test_reasoning_is_kept_apart_and_leaves_later_prompts(start_app, model, template_opens_it):
    if template_opens_it:
        render = model.render
        model.render = lambda messages: render(messages) + model.encode(" <think>\n")
    model.script = [*([] if template_opens_it else ["<think>"]), "Hmm"]
    with start_app() as app:
        chat = say(app, None, "Why?")
        model.script = ["</think>", "Because."]
        app.chats.continue_reply(chat)
        app.chats.wait(chat)
        assert model.last_prompt.count("<think>") == 1 and model.last_prompt.endswith("Hmm")
        assert messages_of(app, chat)[-1].parts == (Reasoning("Hmm"), Text("Because."))
        app.chats.send(chat, "And?", beginning="Well")
        app.chats.wait(chat)
    assert "<assistant> Because. <end>" in model.last_prompt and "Hmm" not in model.last_prompt
    assert model.last_prompt.endswith("</think>\n\nWell") == template_opens_it


def test_typing_prefills_the_start_of_the_real_prompt(app, model):
    chat = say(app, None, "Hi")
    app.chats.prefill(chat, "Tell me about")
    ahead = wait_until(lambda: model.read_ahead)[0]
    say(app, chat, "Tell me about ships.")
    assert model.requests[-1].ids[: len(ahead)] == ahead and model.decode(ahead).endswith("Tell me about")


def test_a_long_chat_is_measured_only_near_its_end_and_its_cut_moves_in_steps(app, model):
    app.settings.update(max_prompt_tokens=400)
    turns = [NewMessage(("user", "assistant")[position % 2], [f"Text {position}."]) for position in range(4980)]
    chat = app.chats.store.create(NewChat("Long", turns))
    app.chats.set_pinned(messages_of(app, chat)[7].id, True)
    prompt = app.chats.prompt_for(app.chats.chat(chat), app.models.require())
    assert model.characters_tokenized < 20_000
    assert prompt.first_position - 1 == prompt.dropped_messages > 4800  # the pinned one is in view

    for turn in range(80):  # across the edge of a block
        say(app, chat, f"Turn {turn}.")
        assert "Text 7." in model.last_prompt and 250 < len(model.requests[-1].ids) <= 400
    steps = [old for old, new in zip(model.requests, model.requests[1:], strict=False) if new.ids[:20] != old.ids[:20]]
    assert 5 <= len(steps) <= 8


@pytest.mark.parametrize(
    ("tokens", "reply"),
    [
        ([" Qu", "ill", ":", " Hoo", "t"], "Hoot"),
        (["Quill: Hoot"], "Hoot"),
        ([" Qu", "ill", " nods."], "Quill nods."),
        (["Qu"], "Qu"),
    ],
)
def test_a_character_does_not_begin_with_its_own_name(app, model, tokens, reply):
    model.script = tokens
    assert texts_of(app, say(app, app.chats.role_play.open("Quill"), "Hi"))[-1] == reply


def test_the_prompt_on_show_ends_with_the_start_of_the_reply(app, model):
    app.chats.wait(chat := app.chats.send(None, "Hi", beginning="Certainly, "))
    shown = app.chats.prompt_for(app.chats.chat(chat), app.models.require(), "Certainly, ")
    assert shown.ids == model.requests[-1].ids and model.last_prompt.endswith("Certainly,")
