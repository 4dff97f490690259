import sqlite3

import pytest

from modules.conversation.records import NewChat, NewMessage
from tests.support.files import files_holding, hub_folder
from tests.support.scripted import messages_of, say, wait_until
from tests.support.servers import client_of

FACT = "My daughter plays the cello in the school orchestra."
CHATTER = [f"It rained again on day {day}, and the bus was late." for day in range(60)]


def chat_with(app, *texts):
    return app.chats.store.create(NewChat("Old", [NewMessage("user", [text]) for text in (*texts, *CHATTER)]))


def recalled(app, chat, question):
    say(app, chat, question)
    *_, asked, reply = messages_of(app, chat)
    for message in (asked, reply):
        app.chats.set_deleted(message.id, True)
    return reply.recalled


@pytest.fixture
def start(start_app, tmp_path):
    def with_model(name):
        (tmp_path / "settings.yaml").write_text(f"max_prompt_tokens: 200\nlong_term_memory-model: '{name}'")
        return start_app("--extensions", "long_term_memory")

    return with_model


def test_a_fact_is_found_by_its_meaning_and_the_prompt_before_it_stays_cached(start, model, tmp_path):
    question = "Which instrument does her child practise?"
    with start(hub_folder("sentence-transformers/all-MiniLM-L6-v2")) as app:
        chat, client = chat_with(app, FACT), client_of(app, with_page=False)
        app.chats.prefill(chat, "Wh")
        wait_until(lambda: not client.get("/extensions/long_term_memory/status").json()["waiting"], seconds=180)
        assert recalled(app, chat, question).splitlines()[1] == f"- User: {FACT}"
        with_fact = model.last_prompt
        recalled(app, chat, "How was the weather?")
        assert (
            with_fact.partition("<system> From earlier")[0] == model.last_prompt.partition("<system> From earlier")[0]
        )
        assert max(len(request.ids) for request in model.requests) <= 200

        kept = sqlite3.connect(tmp_path / "cache/derived/long_term_memory/vectors.sqlite3")
        (vector,) = kept.execute("SELECT vector FROM vectors ORDER BY rowid").fetchone()  # the first message's
        assert files_holding(tmp_path, vector)
        app.chats.set_deleted(fact := messages_of(app, chat)[0].id, True)
        app.chats.erase_removed(fact)
        assert not files_holding(tmp_path, vector) and kept.execute("SELECT 1 FROM vectors").fetchall()
        app.chats.delete(chat)
        assert not kept.execute("SELECT 1 FROM vectors").fetchall()
        kept.close()
    with start("") as app:
        assert FACT not in recalled(app, chat_with(app, FACT), question)


def test_an_embedder_that_cannot_be_downloaded_is_named_and_keywords_go_on(start, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with start("nobody/no-such-embedder") as app:
        chat = chat_with(app, FACT)
        app.chats.prefill(chat, "Wh")
        (problem,) = wait_until(lambda: app.extensions.problems, seconds=180)
        assert "could not be downloaded" in problem and "keywords" in problem and "lack of memory" not in problem
        assert FACT in recalled(app, chat, "And the cello?")


def test_only_what_this_chat_now_shows_is_recalled(start):
    with start("") as app:
        chat, question = chat_with(app, FACT, "The cello is old.", "The cello is red."), "And the cello?"
        chat_with(app, "Another chat's cello.")
        assert recalled(app, chat, question).count("cello") == 3

        fact, old, red = messages_of(app, chat)[:3]
        branch = app.chats.branch(messages_of(app, chat)[-1].id)
        app.chats.edit(messages_of(app, branch)[0].id, "The branch's cello.")
        app.chats.edit(old.id, "The cello is new.")
        app.chats.set_deleted(red.id, True)
        about_it = {line for line in recalled(app, chat, question).splitlines() if "cello" in line}
        assert about_it == {f"- User: {fact.content}", "- User: The cello is new."}

        app.extensions.running[-1].params["other_chats"] = True
        assert "Another chat's cello." in recalled(app, chat, question)


def test_a_fitted_request_to_the_api_recalls_too(start, model):
    messages = [{"role": "user", "content": text} for text in (FACT, *CHATTER, "And the cello?")]
    with start("") as app:
        client_of(app, with_page=False).post(
            "/v1/chat/completions", json={"messages": messages, "max_prompt_tokens": 200}
        )
    assert FACT in model.last_prompt and CHATTER[0] not in model.last_prompt.replace(f"- User: {CHATTER[0]}", "")
