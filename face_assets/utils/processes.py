"""Worker processes that can call back into their parent, which alone owns the GPU.

Arrays cross in shared memory, so that the parent spends almost no time under the GIL on them.
A worker is a fresh interpreter, which does not import the parent's main module. Linux only.
"""

import ctypes
import gc
import mmap
import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from face_assets.errors import ExecutionError, FaceAssetsError
from face_assets.utils.threads import map_on_executor

SHARED_MEMORY_BYTES = 2**26  # a batch of 256 crops takes 10 MB. Untouched pages cost nothing

_parent_channel: "Channel | None" = None
_parent_lock = threading.Lock()


class Call(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class Reply(NamedTuple):
    value: Any = None
    error: Exception | None = None

    def get_value(self) -> Any:
        if self.error:
            raise self.error
        return self.value


class Channel:
    """One end of a connection on which two processes take turns to send."""

    def __init__(self, connection: Connection, memory_descriptor: int) -> None:
        self._connection = connection
        self._memory = np.frombuffer(mmap.mmap(memory_descriptor, SHARED_MEMORY_BYTES), np.uint8)

    def send_message(self, message: Call | Reply) -> None:
        spans: list[slice] = []

        def share_buffer(buffer: pickle.PickleBuffer) -> bool:
            """Return True for a buffer that does not fit, which pickle then writes in band."""
            data = np.frombuffer(buffer.raw(), np.uint8)
            start = spans[-1].stop if spans else 0
            if start + len(data) > SHARED_MEMORY_BYTES:
                return True
            spans.append(slice(start, start + len(data)))
            self._memory[spans[-1]] = data
            return False

        payload = pickle.dumps(message, protocol=5, buffer_callback=share_buffer)
        self._connection.send((payload, spans, isinstance(message, Call)))

    def receive_message(self, borrow_call_buffers: bool = False) -> Any:
        """Borrowed buffers are not copied, and are valid only until the reply is sent."""
        payload, spans, is_call = self._connection.recv()
        buffers = [self._memory[span] for span in spans]
        if not (is_call and borrow_call_buffers):
            buffers = [buffer.copy() for buffer in buffers]
        return pickle.loads(payload, buffers=buffers)


class WorkerProcess:
    def __init__(self, thread_count: int, preloaded_module: str) -> None:
        parent_end, worker_end = Pipe()
        # Unlike /dev/shm, this has no container limit. Not every Python has os.memfd_create.
        memory_descriptor = ctypes.CDLL(None).memfd_create(b"face-assets", 0)
        with worker_end, open(memory_descriptor, "r+b") as memory:
            memory.truncate(SHARED_MEMORY_BYTES)
            descriptors = (worker_end.fileno(), memory.fileno())
            self._channel = Channel(parent_end, memory.fileno())
            limits = ("LOKY_MAX_CPU_COUNT", "POLARS_MAX_THREADS", "OMP_NUM_THREADS")
            environment = os.environ | dict.fromkeys(limits, str(thread_count))
            environment |= {"CUDA_VISIBLE_DEVICES": ""}
            entry_point = f"from {__name__} import serve_calls; serve_calls()"
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", entry_point, preloaded_module, *map(str, descriptors)],
                stdin=subprocess.PIPE,
                pass_fds=descriptors,
                env=environment,
                start_new_session=True,  # Ctrl-C reaches the parent alone
            )

    def run_call(self, call: Call, context: object) -> Any:
        """Run `call` in the worker. Its calls back run in this thread, with `context` first.

        Their array arguments lie in shared memory, so they must neither keep nor return them.
        """
        try:
            self._channel.send_message(call)
            while isinstance(message := self._channel.receive_message(True), Call):
                self._channel.send_message(_execute_call(message, context))
        except (EOFError, ConnectionError) as error:
            raise ExecutionError(
                f"A worker process ended with status {self._process.wait()}, possibly for lack of "
                "memory. The same command resumes from the last finished shard."
            ) from error
        return message.get_value()

    def kill_process(self) -> None:
        self._process.kill()
        self._process.communicate()


class WorkerPool:
    """Workers that end when the pool is closed, when a call fails, or with the parent."""

    def __init__(self, worker_count: int, thread_count: int, preloaded_module: str) -> None:
        self._workers = [WorkerProcess(thread_count, preloaded_module) for _ in range(worker_count)]
        self._idle_workers: SimpleQueue[WorkerProcess] = SimpleQueue()
        for worker in self._workers:
            self._idle_workers.put(worker)

    def run_calls(self, calls: Sequence[Call], context: object) -> Iterator[Any]:
        """Yield the results in order of completion."""
        with self._open_threads() as threads:
            futures = [threads.submit(self._run_on_idle_worker, call, context) for call in calls]
            yield from (future.result() for future in as_completed(futures))

    def map_tasks[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """A `TaskMapper`, for a picklable `function` that does not call back."""

        def run_task(item: Item) -> Result:
            return self._run_on_idle_worker(Call(function, (item,)), None)

        with self._open_threads() as threads:
            yield from map_on_executor(threads, run_task, items, len(self._workers))

    def _run_on_idle_worker(self, call: Call, context: object) -> Any:
        worker = self._idle_workers.get()
        try:
            return worker.run_call(call, context)
        finally:
            self._idle_workers.put(worker)

    @contextmanager
    def _open_threads(self) -> Iterator[ThreadPoolExecutor]:
        """Yield a thread to wait for each worker."""
        with ThreadPoolExecutor(len(self._workers)) as threads:
            try:
                yield threads
            except BaseException:
                threads.shutdown(wait=False, cancel_futures=True)
                self.close()
                raise

    def close(self) -> None:
        while self._workers:
            self._workers.pop().kill_process()


def is_worker_process() -> bool:
    return _parent_channel is not None


def call_parent(function: Callable[..., Any], *arguments: Any) -> Any:
    """From any thread of a worker, return `function(context, *arguments)` as run by the parent."""
    assert _parent_channel
    with _parent_lock:
        _parent_channel.send_message(Call(function, arguments))
        return _parent_channel.receive_message().get_value()


def serve_calls() -> None:
    """The main function of a worker."""
    global _parent_channel

    def exit_with_parent() -> None:
        os.read(0, 1)  # returns once the parent's end of the pipe is closed, even by SIGKILL
        os._exit(0)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    preloaded_module, connection_descriptor, memory_descriptor = sys.argv[1:]
    _parent_channel = Channel(Connection(int(connection_descriptor)), int(memory_descriptor))
    import_module(preloaded_module)
    gc.freeze()
    try:
        while True:
            _parent_channel.send_message(_execute_call(_parent_channel.receive_message()))
    except (EOFError, ConnectionError):
        os._exit(0)


def _execute_call(call: Call, *leading_arguments: object) -> Reply:
    try:
        return Reply(call.function(*leading_arguments, *call.arguments))
    except Exception as error:
        if not isinstance(error, FaceAssetsError | OSError):
            error.add_note(traceback.format_exc())  # pickle drops the traceback
        return Reply(error=error)
