import threading

from hypothesis import given
from hypothesis import strategies as st

from modules.contracts.generation import Request, Token
from modules.runtime.reply import write_reply
from tests.support.scripted import ScriptedModel


def reply(script, stop_strings):
    model = ScriptedModel()
    model.script = script
    *tokens, finished = write_reply(model, Request([1], 1000), stop_strings, threading.Event())
    assert all(isinstance(token, Token) for token in tokens)
    return "".join(token.text for token in tokens), finished, model


def test_no_piece_of_a_stop_string_is_shown_and_the_model_stops():
    text, finished, model = reply(["Hi", "\n", "You", ":", *["x"] * 500], ["\nYou:"])
    assert (text, finished.reason, model.tokens_made) == ("Hi", "stop", 4)


def test_text_that_only_looked_like_a_stop_string_is_kept():
    assert reply(["w", "as"], ["assistant"])[0] == "was"


@given(st.lists(st.text("ab", max_size=3), max_size=12), st.lists(st.text("ab", min_size=1, max_size=5), max_size=3))
def test_streaming_stops_where_searching_the_text_so_far_would(pieces, stops):
    expected = ""
    for piece in pieces:
        expected += piece
        if found := [expected.index(stop) for stop in stops if stop in expected]:
            expected = expected[: min(found)]
            break
    assert reply(pieces, stops)[0] == expected
