"""A chat and its character stay together through renaming, deleting and editing."""

from dataclasses import replace

import pytest

from modules.contracts.errors import BadInput
from modules.contracts.messages import Message
from modules.conversation.characters import Character
from modules.conversation.records import NewChat, NewMessage
from tests.support.scripted import messages_of, say, texts_of


def edit(app, character, **changes):
    app.chats.role_play.sync(edited := app.characters.save(replace(character, **changes)))
    return edited


@pytest.mark.parametrize(("nickname", "called"), [("", "Bertram"), ("Bert", "Bert")])
def test_chats_follow_a_rename_and_keep_the_last_name_after_delete(app, model, nickname, called):
    odo = app.characters.save(Character("Odo", greeting="Hello."))
    begun = say(app, app.chats.role_play.open(odo.id), "Good day")
    empty = app.chats.role_play.open(odo.id, fresh=True)
    edit(app, odo, name="Bertram", nickname=nickname)
    chats = [*map(app.chats.chat, (begun, empty))]
    assert [(chat.title, chat.character_name) for chat in chats] == [("Good day", "Bertram"), ("Bertram", "Bertram")]

    app.characters.delete(odo.id)
    say(app, app.chats.branch(messages_of(app, begun)[-1].id), "Who are you?")
    assert f"You are {called}" in model.last_prompt and "Odo" not in model.last_prompt


def test_a_rename_by_hand_is_seen_at_the_start(start_app):
    with start_app() as app:
        chat = app.chats.role_play.open((odo := app.characters.save(Character("Odo"))).id)
        app.characters.save(replace(odo, name="Bertram"))
    with start_app() as app:
        assert app.chats.chat(chat).title == "Bertram"


def test_a_new_character_does_not_take_over_the_chats_of_a_lost_one(app):
    chat = app.chats.role_play.open(app.characters.save(Character("Odo")).id)
    (app.characters.folder / "Odo.yaml").unlink()
    assert app.chats.role_play.open(app.characters.save(Character("Odo")).id) != chat


def test_any_chat_can_be_given_to_a_character_or_to_none(app, model):
    chat = app.chats.store.create(NewChat("At the inn", [NewMessage("user", ["Hi"])], character_name="Amy"))
    amy = app.characters.save(Character("Amy", description="Keeps bees.", greeting="Welcome."))
    app.chats.role_play.set_character(chat, amy.id)
    assert say(app, app.chats.role_play.open(amy.id), "Well?") == chat and "Keeps bees." in model.last_prompt
    app.chats.role_play.set_character(chat, None)
    assert texts_of(app, say(app, chat, "And now?"))[0] == "Hi" and "Amy" not in model.last_prompt
    with pytest.raises(BadInput, match="no longer there"):
        app.chats.role_play.set_character(chat, "Nobody")


def test_a_later_greeting_appears_only_where_nothing_was_said_or_edited(app):
    odo = app.characters.save(Character("Odo"))
    empty = app.chats.role_play.open(odo.id)
    odo = app.characters.save(replace(odo, greeting="One", alternate_greetings=("Two",)))
    assert texts_of(app, app.chats.role_play.open(odo.id)) == ["One"]
    app.chats.choose_version(messages_of(app, empty)[0].id, 2)

    edited, begun = (app.chats.role_play.open(odo.id, fresh=True) for _ in range(2))
    app.chats.edit(messages_of(app, edited)[0].id, "Mine")
    branch = app.chats.branch(messages_of(app, edited)[0].id)
    say(app, begun, "Hi")
    edit(app, odo, greeting="Uno", alternate_greetings=("Dos",))
    assert [texts_of(app, chat)[0] for chat in (empty, edited, branch, begun)] == ["Dos", "Mine", "Mine", "One"]


@pytest.mark.parametrize("chat_mode", ["template", "transcript"])
def test_the_model_is_told_once_who_speaks_in_a_group(app, model, chat_mode):
    app.settings.update(chat_mode=chat_mode)
    replies = [NewMessage.of(Message("assistant", "Hi.", speaker=name)) for name in ("Ines", "Odo")]
    say(app, app.chats.store.create(NewChat("Inn", [NewMessage("user", ["Well?"]), *replies])), "Hello")
    assert [model.last_prompt.count(words) for words in ("Ines: Hi.", "Odo: Hi.", "Odo")] == [1, 1, 1]
