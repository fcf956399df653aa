import os
import sys
from contextlib import closing

import numpy as np
import pytest

from face_assets.errors import ExecutionError
from face_assets.utils.processes import SHARED_MEMORY_BYTES, Call, WorkerPool, call_parent

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers need memfd_create")


@pytest.fixture
def pool():
    with closing(WorkerPool(worker_count=2, thread_count=1, preloaded_module="numpy")) as pool:
        yield pool


def test_arrays_of_any_size_reach_a_worker_and_its_parent(pool):
    for byte_count in (0, 1000, SHARED_MEMORY_BYTES + 8):
        values = np.arange(byte_count // 8)
        [result] = pool.run_calls([Call(call_parent, (np.add, values))], context=7)
        assert np.array_equal(result, values + 7)


def test_exception_in_a_worker_is_raised_in_the_parent(pool):
    with pytest.raises(ValueError, match="invalid literal"):
        list(pool.run_calls([Call(int, ("x",))], context=None))


def test_exit_of_a_worker_is_reported_with_its_status(pool):
    with pytest.raises(ExecutionError, match="ended with status 3"):
        list(pool.run_calls([Call(os._exit, (3,))], context=None))
