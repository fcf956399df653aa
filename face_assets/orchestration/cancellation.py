"""Running a job where no signal can raise inside it, and cancelling it cooperatively.

Python runs signal handlers in the main thread only. An exception that a handler raises inside a
callback of a native library can become a Rust panic, so the job runs in another thread.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass

# Polars installs its SIGINT handler with SA_RESTART, so a wait without a timeout never wakes.
POLL_INTERVAL_SECONDS = 0.1


@dataclass(eq=False)
class _ActiveJob:
    request_stop: Callable[[], None]
    is_cancelled: bool = False

    def cancel_job(self) -> None:
        self.is_cancelled = True
        self.request_stop()


_active_jobs: set[_ActiveJob] = set()


def run_cancellable[Result](
    function: Callable[[], Result], request_stop: Callable[[], None]
) -> Result:
    """Return `function()`, computed outside the main thread.

    If a signal handler raises meanwhile, call `request_stop`, wait for `function` to end, and raise
    that exception. A second one ends the wait. `cancel_active_jobs` acts as a KeyboardInterrupt.
    """
    if threading.current_thread() is not threading.main_thread():
        return function()
    outcome: Future[Result] = Future()

    def store_outcome() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:  # a Rust panic is no Exception
            outcome.set_exception(error)

    thread = threading.Thread(target=store_outcome, name="face-assets-job", daemon=True)
    job = _ActiveJob(request_stop)
    _active_jobs.add(job)
    try:
        thread.start()
        _wait_for_outcome(outcome)
    except BaseException:  # Dagster's handler raises an exception of its own
        job.cancel_job()
        if thread.is_alive():
            _wait_for_outcome(outcome)
        raise
    finally:
        _active_jobs.remove(job)
    if job.is_cancelled:
        raise KeyboardInterrupt
    return outcome.result()


def cancel_active_jobs() -> bool:
    """From any thread, cancel this process's jobs. Return False if none was left to cancel."""
    jobs = [job for job in list(_active_jobs) if not job.is_cancelled]
    for job in jobs:
        job.cancel_job()
    return bool(jobs)


def _wait_for_outcome[Result](outcome: Future[Result]) -> None:
    while not outcome.done():
        wait([outcome], POLL_INTERVAL_SECONDS)
