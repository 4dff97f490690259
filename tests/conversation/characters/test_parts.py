from dataclasses import replace

import pytest

from modules.contracts.errors import BadInput
from modules.contracts.signal import Signal
from modules.conversation.characters import ENTRIES, GREETINGS, Character, Characters
from modules.conversation.characters.formats.cards import as_card
from modules.conversation.characters.library import fingerprint
from modules.conversation.characters.lorebook import Lorebook, LoreEntry

MILL, ANDERS, FORD = (LoreEntry(content=text) for text in ("The mill", "Anders", "The ford"))
ODO = Character("Odo", greeting="Hi", alternate_greetings=("Ho", "Hey"), lorebook=Lorebook("", (MILL, ANDERS, FORD)))


def test_an_edit_finds_its_entry_after_a_removal_and_a_restart(tmp_path):
    Characters(tmp_path, Signal()).save(ENTRIES.remove(ODO, 0))

    edited = Characters(tmp_path, Signal()).edit(
        "Odo", lambda one: ENTRIES.edit(one, 1, lambda entry: replace(entry, content="Anders is tall"))
    )

    assert ENTRIES.of(edited) == {1: LoreEntry(content="Anders is tall"), 2: FORD}


def test_a_removed_item_is_refused_and_its_id_is_not_given_out_again():
    odo = GREETINGS.add(GREETINGS.remove(ODO, 2), "Hullo")

    assert GREETINGS.of(odo) == {0: "Hi", 1: "Ho", 3: "Hullo"}
    with pytest.raises(BadInput, match="This greeting has been removed"):
        GREETINGS.edit(odo, 2, str.upper)
    with pytest.raises(BadInput, match="This greeting has been removed"):
        GREETINGS.remove(odo, 2)


def test_an_item_is_put_back_in_its_place_once():
    without = GREETINGS.remove(ODO, 0)

    assert without.greeting == "Ho"
    assert GREETINGS.put_back(GREETINGS.put_back(without, 0, "Hi"), 0, "Hi") == ODO


def test_ids_are_no_part_of_an_export_or_a_fingerprint():
    same = ENTRIES.add(ENTRIES.remove(GREETINGS.add(GREETINGS.remove(ODO, 2), "Hey"), 2), FORD)

    assert same != ODO
    assert (fingerprint(same), as_card(same, 3)) == (fingerprint(ODO), as_card(ODO, 3))
