import threading
import time

import pytest

from modules.runtime.request_queue import RequestQueue
from tests.support.scripted import wait_until


@pytest.fixture
def crowd():
    """Requests by name: "page…", "load…" or any other, which is the API's."""
    queue, running, ends = RequestQueue(parallel=lambda: 2), set(), {}

    def run(name):
        with queue.turn(threading.Event(), None if "page" in name else 64, is_exclusive=lambda: "load" in name):
            running.add(name)
            ends[name].wait()
            running.remove(name)

    def change(*names):
        """Each begins or ends. Returns who then runs."""
        for name in names:
            size = len(queue)
            if name in ends:
                ends[name].set()
            else:
                ends[name] = threading.Event()
                threading.Thread(target=run, args=(name,), daemon=True).start()
            wait_until(lambda size=size: len(queue) != size)
        time.sleep(0.05)
        return set(running)

    yield queue, change
    for end in ends.values():
        end.set()


def test_the_page_runs_beside_as_many_callers_as_the_model_takes(crowd):
    _, change = crowd
    assert change("a", "b", "c", "page") == {"a", "b", "page"}
    assert change("a") == {"b", "c", "page"}


def test_a_load_waits_for_earlier_requests_and_later_ones_for_it(crowd):
    _, change = crowd
    assert change("a", "load", "b") == {"a"}
    assert change("a", "page") == {"load"}
    assert change("load") == {"b", "page"}


def test_where_requests_must_take_turns_the_page_goes_next(crowd):
    queue, change = crowd
    queue.must_take_turns = lambda: True
    assert change("a", "b", "page") == {"a"}
    assert change("a") == {"page"}


def test_a_load_waits_for_a_prompt_that_the_page_is_still_making(crowd):
    queue, change = crowd
    with queue.model_held():
        assert change("load") == set()
        assert change("page") == {"page"}
    assert change("page") == {"load"}
