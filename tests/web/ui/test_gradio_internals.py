import asyncio

import gradio as gr
import pytest

from modules.web.ui.gradio_internals import WatchedBlocks, poll_queue_slowly


def test_gradios_queue_still_has_the_pauses_that_are_lengthened():
    page = gr.Blocks(analytics_enabled=False)
    before = dict(vars(page._queue))
    poll_queue_slowly(page)
    assert vars(page._queue).keys() == before.keys()
    assert page._queue.sleep_when_free > before["sleep_when_free"]


def test_only_a_watched_handler_is_queued_and_its_fault_is_heard():
    heard = []
    with WatchedBlocks(analytics_enabled=False) as page:
        gr.Button().click(lambda: None, queue=False)
        with page.watching(heard.append):
            gr.Button().click(lambda: 1 / 0, queue=False)
    assert [handler["queue"] for handler in page.get_config_file()["dependencies"]] == [False, True]
    with pytest.raises(ZeroDivisionError):
        asyncio.run(page.process_api(page.fns[1], []))
    assert [type(error) for error in heard] == [ZeroDivisionError]
