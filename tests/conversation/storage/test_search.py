from tests.support.scripted import messages_of, say


def test_search_finds_every_word_in_any_script_and_only_what_is_on_show(app, model):
    def found(query):
        return [hit.found for hit in app.chats.store.search(query) if hit.position is not None]

    model.script = ["Маяк", ' says "100%"']
    chat = say(app, say(app, None, "The lighthouse keeper"), "灯台守は東京にいます")
    assert found("KEEPER light") == ["keeper"] and found("light nowhere") == []
    assert found("東京") == ["東京"] and found("灯台守") == ["灯台守"]
    assert found("маяк") == ["Маяк"] * 2 and found('"100%"') == ['"100%"'] * 2
    assert found("мА") == ["Ма"] * 2 and found("tH")[0] == "Th" and found("%") == ["%"] * 2  # noqa: RUF001
    assert found("NOT OR *") == found("_") == found(" ") == []

    first, reply, *_, last = messages_of(app, chat)
    app.chats.edit(first.id, "The ferry")
    app.chats.set_deleted(reply.id, True)
    model.script = [" goodbye"]
    app.chats.continue_reply(chat)
    app.chats.wait(chat)
    assert found("keeper") == [] and [hit.position for hit in app.chats.store.search("Маяк goodbye")] == [last.position]
    assert [hit.chat_id for hit in app.chats.store.search("keeper")] == [chat]  # by its name
    app.chats.delete(chat)
    assert found("ferry") == []
