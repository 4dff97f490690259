"""How the budget is shared among the parts of a role-play's prompt."""

import pytest

from modules.contracts.errors import BadInput, PromptTooLong
from modules.conversation.characters import Character
from modules.conversation.characters.lorebook import Lorebook, LoreEntry
from tests.support.scripted import messages_of, say, texts_of

LORE = (
    LoreEntry(content="CONSTANT tides", constant=True),
    LoreEntry(("ferry",), "FERRY " + "late " * 20, order=200),
    LoreEntry(("ferry", "gull"), "GULL " + "loud " * 40),
)
ODILE = Character(
    "Odile",
    description="DESCRIPTION of {{char}}",
    personality="dry",
    scenario="<USER> waits",
    greeting="Hello, {{user}}.",
    alternate_greetings=("Tickets, please.",),
    example_dialogue="<START>\nFIRST {{char}}: " + "a " * 20 + "\n<START>\nSECOND " + "b " * 20,
    system_prompt="{{original}} Be {{char}}.",
    post_history_instructions="CLOSING",
    lorebook=Lorebook(entries=LORE, scan_depth=1),
)


@pytest.fixture
def chat(app):
    app.settings.update(user_name="Ada", user_persona="PERSONA", system_prompt="SYSTEM.")
    return app.chats.role_play.open(app.characters.save(ODILE).id)


def test_every_part_has_its_place_and_the_meter_adds_up(app, model, chat):
    app.chats.store.set_note(chat, "NOTE for {{char}}")
    say(app, chat, "A gull!")
    parts = [
        *("SYSTEM. Be Odile.", "DESCRIPTION of Odile", "dry", "Ada waits", "PERSONA", "CONSTANT", "FIRST Odile"),
        *("SECOND", "Hello, Ada.", "GULL", "NOTE for Odile", "A gull!", "CLOSING"),
    ]
    assert sorted(parts, key=model.last_prompt.index) == parts and "FERRY" not in model.last_prompt
    sizes = app.chats.prompt_for(app.chats.chat(chat), app.models.require()).sizes
    assert [*sizes] == ["instructions", "character", "persona", "examples", "lore", "note", "chat"]
    assert sum(sizes.values()) == len(model.requests[-1].ids) and sizes["lore"] == 2 + 41


def test_greetings_are_versions_and_the_same_chat_opens_again(app, chat):
    character_id = app.chats.chat(chat).character_id
    app.chats.choose_version(messages_of(app, chat)[0].id, 2)
    assert texts_of(app, app.chats.role_play.open(character_id)) == ["Tickets, please."]
    assert texts_of(app, app.chats.role_play.open(character_id, fresh=True)) == ["Hello, {{user}}."]


def test_examples_go_first_and_then_old_turns_but_never_a_pinned_one(app, model, chat):
    app.settings.update(max_prompt_tokens=200)
    say(app, chat, "PINNED")
    app.chats.set_pinned(messages_of(app, chat)[1].id, True)
    seen = []
    for turn in range(25):
        say(app, chat, f"Turn {turn}.")
        seen.append(tuple(word for word in ("FIRST", "SECOND", "Hello") if word in model.last_prompt))
        assert model.last_prompt.count("PINNED") == 1 and "DESCRIPTION" in model.last_prompt
    assert [*dict.fromkeys(seen)] == [("FIRST", "SECOND", "Hello"), ("FIRST", "Hello"), ("Hello",), ()]


def test_lore_keeps_to_its_share_and_its_coming_and_going_spares_the_cache(app, model, chat):
    app.settings.update(max_prompt_tokens=240)
    cuts = []
    for turn in range(60):
        say(app, chat, f"Turn {turn} {'ferry' if turn % 2 else 'calm'}")
        assert ("FERRY" in model.last_prompt) == bool(turn % 2) and "GULL" not in model.last_prompt
        cuts.append(app.chats.prompt_for(app.chats.chat(chat), app.models.require()).dropped_messages)
    settled = cuts[30:]
    assert settled == sorted(settled) and 3 <= len(set(settled)) <= 6


def test_a_character_that_is_too_large_is_refused_with_the_numbers(app, model):
    app.settings.update(max_prompt_tokens=50)
    chat = app.chats.role_play.open(app.characters.save(Character("Big", description="word " * 100)).id)
    with pytest.raises(PromptTooLong, match=r"the character \(100\).* need 1\d\d tokens, and the limit is 50"):
        app.chats.send(chat, "Hi")
    assert not texts_of(app, chat) and not model.requests


def test_a_transcript_has_the_names_and_a_deleted_characters_chat_goes_on(app, model, chat):
    app.settings.update(chat_mode="transcript")
    app.characters.delete(app.chats.chat(chat).character_id)
    model.script = [" Aye.", "\nAda", ":", " more"]
    assert texts_of(app, say(app, chat, "Still there, {{char}}?"))[-1] == "Aye."
    assert model.last_prompt.endswith("Odile: Hello, Ada.\nAda: Still there, Odile?\nOdile:")


def test_the_flag_names_a_character_or_says_which_there_are(start_app):
    with start_app("--character", "quill") as app:
        assert app.characters.get(app.first_character).name == "Quill"
    with pytest.raises(BadInput, match=r"no character named Nobody.*Quill"), start_app("--character", "Nobody"):
        pass
