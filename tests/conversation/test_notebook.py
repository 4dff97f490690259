import threading
from dataclasses import replace

import pytest

from modules.contracts.errors import BadInput, PromptTooLong
from modules.conversation.storage.pages import Page
from tests.support.scripted import wait_until


def write(app, page_id, **options):
    app.notebook.write(page_id, **options)
    wait_until(lambda: not app.notebook.is_writing(page_id))
    return app.notebook.store.page(page_id).text + app.notebook.store.passage(page_id).text


def test_a_page_is_continued_under_the_limit_with_its_memory_and_is_saved(start_app, model):
    story = " ".join(f"word{number}" for number in range(20_000))
    model.script = [" and", " on"]
    with start_app() as app:
        app.settings.update(max_prompt_tokens=200, read_ahead=False)
        page = app.notebook.save(Page("", 0, "MEMORY", story))
        for _ in range(3):
            write(app, page.id)
        assert model.characters_tokenized < len(story) / 2
    assert all(140 < len(request.ids) <= 200 for request in model.requests)
    assert model.last_prompt.startswith("MEMORY\n\nword") and model.last_prompt.endswith("word19999 and on and on")
    assert len({tuple(request.ids[:9]) for request in model.requests}) < 3

    model.script = [" or not"]
    with start_app() as app:
        assert write(app, page.id, again=True) == f"{story} and on and on or not"
        app.notebook.take_back(page.id)
        assert write(app, page.id) == f"{story} and on and on or not"


def test_typing_over_an_older_state_makes_a_second_page(app, model):
    first = app.notebook.save(Page("", 0, "", "Once"))
    app.notebook.save(replace(first, text="Once more"))
    app.notebook.save(replace(first, text="Once only"))
    model.script = [" upon", gate := threading.Event()]
    app.notebook.write(first.id)
    app.notebook.save(replace(app.notebook.store.page(first.id), text="In mid-word"))
    gate.set()
    assert sorted(app.notebook.store.titles().values()) == ["In mid-word", "Once more", "Once only"]


def test_an_empty_page_and_too_large_a_memory_are_refused(app):
    app.settings.update(max_prompt_tokens=20)
    with pytest.raises(BadInput, match="a few words first"):
        app.notebook.write(app.notebook.save(Page("", 0, "", " ")).id)
    with pytest.raises(PromptTooLong, match=r"memory.* need 31 tokens, and the limit is 20"):
        app.notebook.write(app.notebook.save(Page("", 0, "word " * 30, "Once")).id)
