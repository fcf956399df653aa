import subprocess
import sys

import pytest

from face_assets.errors import ModelError
from face_assets.models.backends.openvino_backend import OpenVinoBackend
from face_assets_tests.models.graphs import parse_model

# A slow import holds the first thread inside OpenVINO's initialization until the second arrives.
CONCURRENT_FIRST_CALLS = """
import builtins, sys, time
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from face_assets.models.backends.openvino_backend import OpenVinoBackend
from face_assets_tests.models.graphs import parse_model

model = parse_model("(float[1,3,8,8] x) => (float[1,3,8,8] y) { y = Relu(x) }")
backend = OpenVinoBackend(model, image_size=8, batch_size=1, mean=0, std=1, precision="f32")
original_import = builtins.__import__
builtins.__import__ = lambda *args, **kwargs: time.sleep(0.2) or original_import(*args, **kwargs)
with ThreadPoolExecutor(2) as executor:
    results = executor.map(backend.run_inference, np.ones((2, 1, 8, 8, 3), "u1"))
    print([output.sum().item() for [output] in results])
print(*sys.modules)
"""


@pytest.fixture(scope="module")
def printed_lines():
    command = [sys.executable, "-c", CONCURRENT_FIRST_CALLS]
    return subprocess.check_output(command, text=True, timeout=60).splitlines()


def test_concurrent_first_calls_do_not_deadlock(printed_lines):
    assert printed_lines[0] == "[192.0, 192.0]"


def test_openvino_loads_without_telemetry(printed_lines):
    module_names = printed_lines[1].split()
    assert "openvino" in module_names
    assert not [name for name in module_names if name.startswith("openvino_telemetry")]


def test_operator_that_openvino_lacks_is_named():
    model = parse_model("(float[1,3,8,8] x) => (float[1,3,8,8] y) { y = Unheard(x) }")
    with pytest.raises(ModelError, match=r"OpenVINO cannot load .*Unheard"):
        OpenVinoBackend(model, mean=0, std=1)
