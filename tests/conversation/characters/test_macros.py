import re

import pytest

from modules.conversation.characters import Character, macros
from modules.conversation.characters.lorebook import Lorebook, LoreEntry
from modules.conversation.characters.macros import example_blocks, fill
from tests.support.files import shared
from tests.support.scripted import say


def test_placeholders_in_every_spelling():
    text = "{{char}} {{ Char }} <BOT> <char>; {{user}} <USER>; {{original}}{{// {{user}}}} {{7*7}} {{odd:{{user}}}}"
    assert fill(text, char="A", user="B", original="C") == "A A A A; B B; C {{7*7}} {{odd:B}}"


def test_a_name_is_not_read_as_a_placeholder():
    assert fill("{{char}} {{user}}", char="{{user}}", user="\\1") == "{{user}} \\1"


def test_examples_split_at_start():
    assert example_blocks("<START>\r\none\r\n<start>\ntwo\n<START>") == ["one", "two"]


@pytest.mark.parametrize(
    ("text", "outcomes"),
    [
        (r"{{random: a\, b, 1:2,{{user}}}}", {"a, b", "1:2", "B"}),
        ("{{pick::a, b::{{roll:1d1}}::}}", {"a, b", "1", ""}),
        ("{{roll:2d2+1}}", {"3", "4", "5"}),
        ("{{roll 2}}", {"1", "2"}),
        ("{{roll:d0}} {{roll:999d6}} {{random}}", {"{{roll:d0}} {{roll:999d6}} {{random}}"}),
        ("{{getvar::hp}}{{setvar::hp::{{user}} 20}}{{getvar::hp}}", {"B 20"}),
        ("{{persona}}", {"B sails"}),
    ],
)
def test_each_outcome_comes_up_and_a_seed_fixes_it(text, outcomes):
    def filled():
        return [fill(text, char="A", user="B", persona="{{user}} sails", seed=str(seed)) for seed in range(60)]

    assert set(filled()) == outcomes and filled() == filled()


def test_the_date_and_time():
    assert re.fullmatch(
        r"\w+day, \w+ \d\d?, \d{4}, \d\d:\d\d", fill("{{weekday}}, {{date}}, {{time}}", char="", user="")
    )


def test_variables_cannot_grow_without_bound(monkeypatch):
    monkeypatch.setattr(macros, "MAX_ADDED_CHARS", 1000)
    text = "{{setvar::a::" + "{{getvar::a}}" * 20 + "}}" + "{{getvar::a}}" * 20
    assert len(fill(text, char="", user="")) < 1000 + len(text)


def test_a_chat_keeps_its_choices_and_its_prompt_has_the_note_and_the_lore_that_is_due(app, model):
    lore = (LoreEntry((), "LATE", constant=True, delay=4), LoreEntry((), "@@activate\nALWAYS"))
    card = Character(
        "Ines",
        description="{{setvar::hp::20}}Luck {{roll:1d999999}}.",
        greeting="HP {{getvar::hp}}",
        character_note="{{char}} only asks.",
        lorebook=Lorebook(entries=lore),
    )
    chat = app.chats.role_play.open(app.characters.save(card).id)
    say(app, chat, "One")
    first = model.last_prompt
    say(app, chat, "Two")

    assert all(part in first for part in ("HP 20", "Ines only asks.", "ALWAYS")) and "@@" not in first
    assert "LATE" not in first and "LATE" in model.last_prompt
    assert re.search(r"Luck \d+\.", first)[0] in model.last_prompt


@pytest.mark.parametrize(
    ("name", "present", "absent"),
    [
        ("character_note", ["Ines speaks only in questions."], []),
        ("lore_decorators", ["LORE-ALWAYS", "LORE-DEEP"], ["LORE-NEVER", "@@"]),
        ("modern_card", ["DEPTHNOTE", "HP 20/20", "GROUP_"], ["{{", "DELAYED", "DECORATED"]),
    ],
)
def test_reported_cards(app, model, name, present, absent):
    (result,) = app.importer.run([shared(f"samples/reported/{name}.json")])
    say(app, app.chats.role_play.open(result.character_id), "Tell me of the mill and the gate.")

    assert [model.last_prompt.count(part) for part in present + absent] == [1] * len(present) + [0] * len(absent)
