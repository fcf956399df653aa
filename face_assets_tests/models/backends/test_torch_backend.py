import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from operator import methodcaller

import numpy as np
import pytest
import torch

from face_assets.errors import ModelError
from face_assets.models.backends.factory import create_backend
from face_assets.models.backends.openvino_backend import OpenVinoBackend
from face_assets.models.backends.torch_backend import TorchBackend
from face_assets.models.devices import force_torch_backend, use_device
from face_assets.utils.processes import Call, WorkerPool
from face_assets_tests.models.graphs import generate_images, parse_model
from face_assets_tests.support.photos import load_face, save_people
from face_assets_tests.support.projects import run_clean


@pytest.fixture(autouse=True)
def cpu_device():
    with use_device("cpu"):
        yield


def parse_activation(operator_name):
    return parse_model(f"(float[1,3,8,8] x) => (float[1,3,8,8] y) {{ y = {operator_name}(x) }}")


def limit_memory(backend, max_batch_size):
    """Fail each larger batch, and return the list of the batch sizes that are attempted."""
    batch_sizes = []

    def check_batch_size(_module, inputs):
        batch_sizes.append(len(inputs[0]))
        if batch_sizes[-1] > max_batch_size:
            raise torch.OutOfMemoryError

    [module] = backend._modules.values()
    module.register_forward_pre_hook(check_batch_size)
    return batch_sizes


def test_dataset_matches_the_one_from_openvino(tmp_path, monkeypatch):
    photos = save_people(tmp_path / "photos", range(1, 5))
    options = ("--set=precision=f32", "--set=shard_size=8")
    expected = run_clean(photos, tmp_path / "openvino", *options)
    monkeypatch.delattr("face_assets.models.backends.openvino_backend.OpenVinoBackend")
    with force_torch_backend():
        actual = run_clean(photos, tmp_path / "torch", *options)
    assert actual["face_id", "identity"].equals(expected["face_id", "identity"])
    columns = ["x1", "y2", "confidence"]
    assert np.allclose(actual[columns], expected[columns], atol=0.05, equal_nan=True)


def test_one_thread_calls_the_device_with_one_batch_shape(bundle):
    backend = TorchBackend(bundle.recogniser.load_model())
    calls = set()
    [module] = backend._modules.values()
    module.register_forward_pre_hook(
        lambda _module, inputs: calls.add((threading.get_ident(), inputs[0].shape))
    )
    crops = np.stack([load_face(person).resize((112, 112)) for person in range(1, 7)])
    with ThreadPoolExecutor(3) as executor:
        results = executor.map(backend.run_inference, [crops[:1], crops[3:], crops])
        [first_embedding], [last_embeddings], [all_embeddings] = results
    assert len(calls) == 1
    assert np.array_equal(first_embedding, all_embeddings[:1])
    assert np.allclose(last_embeddings, all_embeddings[3:], atol=1e-5)


def test_out_of_memory_halves_the_batch_size_for_later_calls(caplog):
    backend = TorchBackend(parse_activation("Relu"))
    batch_sizes = limit_memory(backend, max_batch_size=2)
    images = generate_images(3, 8, 8)
    for _ in range(2):
        assert np.array_equal(backend.run_inference(images)[0], images.transpose(0, 3, 1, 2))
    assert batch_sizes == [4, 2, 2, 2, 2]
    assert "batch_size=2" in caplog.text


def test_out_of_memory_splits_float_inputs():
    backend = TorchBackend(parse_activation("Relu"))
    limit_memory(backend, max_batch_size=2)
    inputs = np.random.default_rng(0).random((5, 3, 8, 8), np.float32)
    assert np.array_equal(backend.run_graph(inputs)[0], inputs)


def test_out_of_memory_on_one_image_is_reported():
    backend = TorchBackend(parse_activation("Relu"))
    limit_memory(backend, max_batch_size=0)
    with pytest.raises(ModelError, match=r"Out of memory on one input.*device=cpu"):
        backend.run_inference(generate_images(1, 8, 8))


def test_unknown_operator_falls_back_to_openvino_also_for_workers(caplog):
    with force_torch_backend():
        backend = create_backend(
            parse_activation("Softsign"), mean=0, std=1, image_size=8, batch_size=2, precision="f32"
        )
    assert isinstance(backend, OpenVinoBackend)
    assert "unknown operator Softsign" in caplog.text

    images = generate_images(2, 8, 8)
    with closing(WorkerPool(1, 1, "face_assets.models.backends.remote_backend")) as pool:
        [batch_size] = pool.run_calls([Call(getattr, (backend, "fixed_batch_size"))], None)
        [[outputs]] = pool.run_calls(
            [Call(methodcaller("run_inference", images), (backend,))], None
        )
    assert batch_size == 2
    assert np.allclose(outputs, (images / (images + 1.0)).transpose(0, 3, 1, 2))
