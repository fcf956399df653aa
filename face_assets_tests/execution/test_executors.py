import sys
from unittest.mock import patch

import numpy as np
import pytest

from face_assets.execution.cache import StageCache
from face_assets.models.backends import torch_backend
from face_assets.models.devices import force_torch_backend
from face_assets.schemas import BOX_COLUMNS
from face_assets_tests.support.direct_runs import run_direct_clean
from face_assets_tests.support.photos import save_people


@pytest.mark.skipif(sys.platform != "linux", reason="workers need memfd_create")
def test_workers_with_the_torch_backend_agree_with_threads(tmp_path, monkeypatch):
    # A GPU's padded batches would take the CPU half a minute.
    monkeypatch.setattr(torch_backend, "get_padded_batch_size", lambda _height, _width: 3)
    photos = save_people(tmp_path / "photos", [1, 2, 3], [1, 2])
    expected = run_direct_clean(
        photos, tmp_path / "threads", "--set=shard_size=3", "--set=precision=f32"
    )
    record_builds = patch.object(
        StageCache, "build_output", autospec=True, side_effect=StageCache.build_output
    )
    with force_torch_backend(), record_builds as build_output:
        manifest = run_direct_clean(photos, tmp_path / "workers", "--set=shard_size=3")

    stages_in_parent = [call.args[1] for call in build_output.call_args_list]
    assert stages_in_parent
    assert not any(stage.is_per_shard for stage in stages_in_parent)
    assert set(manifest["face_id"]) == set(expected["face_id"])
    assert np.allclose(manifest[BOX_COLUMNS], expected[BOX_COLUMNS], atol=1)
    expected_groups = expected.group_by("identity", maintain_order=True).agg("face_id")["face_id"]
    groups = manifest.group_by("identity", maintain_order=True).agg("face_id")["face_id"]
    assert groups.equals(expected_groups)
