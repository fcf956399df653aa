"""What a GPU would be asked to do, recorded while the same code runs on the CPU."""

import shutil
import threading
from collections import defaultdict
from typing import NamedTuple

import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from face_assets.execution.scheduler import open_scheduler
from face_assets.models.backends import device_threads
from face_assets.models.backends.torch_backend import TorchBackend
from face_assets.models.devices import force_torch_backend
from face_assets.operations.ingestion import resolve_setting_changes, scan_project
from face_assets.pipeline import build_pipeline
from face_assets_tests.support.networks import export_network
from face_assets_tests.support.photos import save_group_photo

GROUP_PHOTO_COUNT = 620
OTHER_PHOTO_SIZES = [(250, 250), (400, 300), (600, 600), (700, 1000), (1000, 1000), (1400, 1000)]
DEVICES = [torch.device("cpu", 0), torch.device("cpu", 1)]
SYNCHRONIZING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class DeviceCall(NamedTuple):
    backend: TorchBackend
    device: torch.device
    thread_id: int
    shape: tuple
    image_count: int
    operators: frozenset


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operators = set()

    def __torch_dispatch__(self, operator, _types, arguments=(), options=None):
        self.operators.add(operator)
        return operator(*arguments, **(options or {}))


@pytest.fixture(scope="module")
def device_calls(tmp_path_factory, bundle):
    """Embed two shards of copies of a group photo, on two devices. Equal batches run only once."""
    directory = tmp_path_factory.mktemp("device")
    photos = directory / "photos"
    models = directory / "models"
    photos.mkdir()
    models.mkdir()
    save_group_photo(directory / "group.jpg", range(1, 9))
    for index in range(GROUP_PHOTO_COUNT):
        (photos / f"{index}.jpg").hardlink_to(directory / "group.jpg")
    for width, height in OTHER_PHOTO_SIZES:
        Image.open(directory / "group.jpg").resize((width, height)).save(photos / f"{width}px.jpg")
    shutil.copy(bundle.detector.path, models)
    recogniser = nn.Sequential(nn.Conv2d(3, 4, 16, 16), nn.Flatten(), nn.Linear(196, 64))
    export_network(recogniser, models / "recogniser.onnx")

    calls = []
    results = {}
    run_image_batch = TorchBackend._run_image_batch

    def record_call(backend, device, images, batch_size):
        key = (backend, images.shape, images[:, ::4, ::4].numpy().tobytes())
        if key not in results:
            with OperatorRecorder() as recorder:
                outputs = run_image_batch(backend, device, images, batch_size)
            results[key] = outputs, frozenset(recorder.operators)
        outputs, operators = results[key]
        shape = (batch_size, *images.shape[1:])
        calls.append(
            DeviceCall(backend, device, threading.get_ident(), shape, len(images), operators)
        )
        return outputs

    changes = resolve_setting_changes({"shard_size": 320}, photos=photos, models=models)
    embeddings = build_pipeline(2).rounds[0].embeddings
    with pytest.MonkeyPatch.context() as patches, force_torch_backend():
        patches.setattr(TorchBackend, "_run_image_batch", record_call)
        patches.setattr(device_threads, "list_torch_devices", lambda: DEVICES)
        with (
            scan_project(directory / "project", changes, validate_schedule=print) as store,
            open_scheduler(store, embeddings.lineage) as scheduler,
        ):
            scheduler.run_with_upstream(embeddings, store.file_index.shards)
    return calls


def group_calls(calls, field_name):
    groups = defaultdict(list)
    for call in calls:
        groups[getattr(call, field_name)].append(call)
    return groups


def test_shards_are_split_between_devices_with_one_thread_each(device_calls):
    calls_by_device = group_calls(device_calls, "device")
    assert calls_by_device.keys() == set(DEVICES)
    for calls in calls_by_device.values():
        assert len(calls) > len(device_calls) / 3
        assert len(group_calls(calls, "thread_id")) == 1


def test_each_model_sees_at_most_eight_shapes(device_calls):
    calls_by_backend = group_calls(device_calls, "backend").values()
    recogniser_count, detector_count = sorted(
        len(group_calls(calls, "shape")) for calls in calls_by_backend
    )
    assert recogniser_count == 1
    assert 5 <= detector_count <= 8


def test_batches_are_90_percent_full_on_group_photos(device_calls):
    for calls in group_calls(device_calls, "backend").values():
        fill_fractions = [call.image_count / call.shape[0] for call in calls]
        assert sum(fill_fractions) >= 0.9 * len(calls)


def test_no_operator_within_a_batch_waits_for_the_device(device_calls):
    operators = frozenset().union(*(call.operators for call in device_calls))
    assert torch.ops.aten.convolution.default in operators
    assert not [operator for operator in operators if SYNCHRONIZING_TAGS & set(operator.tags)]
    assert SYNCHRONIZING_TAGS & set(torch.ops.aten._local_scalar_dense.default.tags)  # Tensor.item
