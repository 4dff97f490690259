"""What the worker has saved of a chat goes with its messages."""

import pytest

from tests.support.scripted import messages_of, say


@pytest.fixture
def talk(app, model):
    """Returns the chat, and for each turn a file as the worker would save it."""

    def talk(turns):
        chat, files = None, []
        for turn in range(turns):
            chat = say(app, chat, f"Message {turn}.")
            files.append(file := model.requests[-1].saved_cache.folder / "block")
            file.touch()
        return chat, files

    return talk


def test_it_is_erased_from_a_removed_message_onward_and_in_that_chat_alone(app, talk):
    (chat, files), (_, others) = talk(4), talk(1)
    question = messages_of(app, chat)[4]
    app.chats.set_deleted(question.id, True)
    app.chats.erase_removed(question.id)
    assert [file.exists() for file in files + others] == [True, True, False, False, True]

    app.chats.delete(chat)
    assert [*app.library.paths.saved_caches.rglob("block")] == others


def test_a_size_of_nothing_erases_what_there_is(app, talk, model):
    chat, _ = talk(2)
    app.settings.update(saved_cache_gb=0)
    say(app, chat, "More.")
    assert model.requests[-1].saved_cache is None and not any(app.library.paths.saved_caches.iterdir())


def test_an_authors_note_is_marked_as_the_part_that_moves(app, talk, model):
    chat, _ = talk(2)
    assert model.requests[-1].stable_tokens is None
    app.chats.store.set_note(chat, "Be brief.")
    say(app, chat, "More.")
    request = model.requests[-1]
    assert model.decode(request.ids[request.stable_tokens :]).startswith("\n<system> Be brief.")
