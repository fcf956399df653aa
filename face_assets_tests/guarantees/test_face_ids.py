import shutil

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from PIL import Image

from face_assets_tests.support.material import fetch_opencv_models
from face_assets_tests.support.photos import load_face, save_group_photo, save_people
from face_assets_tests.support.projects import (
    run_clean,
)

pytestmark = pytest.mark.usefixtures("direct_runs")

BOX_COLUMNS = ["x1", "y1", "x2", "y2"]


def test_a_rerun_keeps_each_face_with_its_box(tmp_path):
    photos, project = save_people(tmp_path / "photos", [1], [1, 2]), tmp_path / "project"
    save_group_photo(photos / "group.png", range(2, 10))
    columns = ["face_id", "identity", "landmarks", "detector_score", *BOX_COLUMNS]
    before = run_clean(photos, project).filter(source="group.png")[columns]
    (photos / "s1/1.png").unlink()
    assert len(before) == 8
    assert run_clean(photos, project).filter(source="group.png")[columns].equals(before)


def write_bundle_without_fine_levels(directory):
    """The test bundle, with a detector that misses what only its finer levels see."""
    shutil.copytree(fetch_opencv_models(), directory)
    [path] = directory.glob("*yunet*")
    model = onnx.load(path)
    model.graph.initializer.append(numpy_helper.from_array(np.zeros(1, "f4"), "zero"))
    for output_name in ("obj_8", "obj_16"):
        [node] = [node for node in model.graph.node if output_name in node.output]
        node.output[0] = f"muted_{output_name}"
        multiplication = onnx.helper.make_node("Mul", [node.output[0], "zero"], [output_name])
        model.graph.node.append(multiplication)
    onnx.save(model, path)
    return directory


def test_another_detector_keeps_ids_and_corrections_with_their_people(tmp_path):
    photos, project = save_people(tmp_path / "photos", [1, 2], [1, 2]), tmp_path / "project"
    # Faces of one size change rank with the detector. The full one also finds the small face.
    group = Image.new("RGB", (1600, 900), "darkgreen")
    for index in range(8):
        group.paste(
            load_face(3 + index).resize((330, 400)), (400 * (index % 4), 410 * (index // 4))
        )
    group.paste(load_face(11).resize((66, 80)), (20, 815))
    group.save(photos / "group.png")
    weak_bundle = write_bundle_without_fine_levels(tmp_path / "weak")

    before = run_clean(photos, project, models=weak_bundle).filter(source="group.png")
    dropped_id = before["face_id"][3]
    (project / "corrections.csv").write_text(f"drop,{dropped_id}")
    after = run_clean(photos, project).filter(source="group.png")
    assert len(after) == len(before) + 1 == 9
    both = before.join(after, "face_id")
    assert len(both) == 8
    assert np.allclose(both[BOX_COLUMNS], both[[f"{c}_right" for c in BOX_COLUMNS]], atol=60)
    assert after.filter(dropped="corrected")["face_id"].to_list() == [dropped_id]

    run_clean(photos, project, models=weak_bundle)
    assert run_clean(photos, project).filter(source="group.png")["face_id"].equals(after["face_id"])
