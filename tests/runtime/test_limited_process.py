import os
from contextlib import closing

import psutil
import pytest

from modules.runtime.limited_process import LimitedProcess, LimitExceeded

OWN_PID = "__import__('os').getpid()"


@pytest.fixture
def python():
    with closing(LimitedProcess(eval, max_bytes=100 << 20)) as process:
        yield process


def test_results_and_errors_come_back_from_one_child(python):
    pid = python.call(OWN_PID, 10)
    with pytest.raises(ZeroDivisionError):
        python.call("print('noise') or 1 / 0", 10)
    assert python.call(OWN_PID, 10) == pid != os.getpid()


@pytest.mark.parametrize(
    ("work", "cpu_seconds"),
    [
        ("__import__('re').match('(a+)+b', 'a' * 100)", 0.1),
        ("[b'x' * (200 << 20), __import__('time').sleep(20)][1]", 60),
        ("__import__('os')._exit(1)", 60),
    ],
    ids=["time", "memory", "crash"],
)
def test_a_child_past_its_limit_is_ended_and_replaced(python, work, cpu_seconds):
    pid = python.call(OWN_PID, 10)
    with pytest.raises(LimitExceeded):
        python.call(work, cpu_seconds)
    assert not psutil.pid_exists(pid)
    assert python.call("1 + 1", 10) == 2


def test_waiting_is_not_processor_time(python):
    assert python.call("__import__('time').sleep(0.3) or 'done'", 0.1) == "done"
