import _thread
import signal
import threading

import pytest

from face_assets.orchestration.cancellation import cancel_active_jobs, run_cancellable

pytestmark = pytest.mark.skipif(
    threading.current_thread() is not threading.main_thread(), reason="needs the main thread"
)


@pytest.fixture(autouse=True)
def default_interrupt_handler():
    """A process that a shell starts in the background ignores SIGINT."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


def test_result_and_exception_come_from_another_thread():
    assert run_cancellable(threading.current_thread, pytest.fail) is not threading.main_thread()
    with pytest.raises(ZeroDivisionError):
        run_cancellable(lambda: 1 / 0, pytest.fail)
    assert not cancel_active_jobs()


@pytest.mark.parametrize("send_interrupt", [_thread.interrupt_main, cancel_active_jobs])
def test_interrupt_stops_the_job_and_waits_for_it(send_interrupt):
    is_stop_requested = threading.Event()
    has_ended = threading.Event()

    def run_job():
        send_interrupt()
        is_stop_requested.wait()
        has_ended.set()
        raise RuntimeError("cancelled")

    with pytest.raises(KeyboardInterrupt):
        run_cancellable(run_job, is_stop_requested.set)
    assert has_ended.is_set()


def test_second_interrupt_ends_the_wait():
    is_stop_requested = threading.Event()
    may_end = threading.Event()

    def run_job():
        _thread.interrupt_main()
        is_stop_requested.wait()
        _thread.interrupt_main()
        may_end.wait()

    with pytest.raises(KeyboardInterrupt):
        run_cancellable(run_job, is_stop_requested.set)
    may_end.set()
