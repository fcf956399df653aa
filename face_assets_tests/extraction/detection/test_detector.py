import cv2
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from face_assets.extraction.detection.detector import MIN_SCORE, Detector
from face_assets.models.model_file import ModelFile
from face_assets_tests.support.photos import load_face


def save_synthetic_scrfd(path, permutation):
    """Write SCRFD's nine outputs, from one convolution each.

    At strides 8, 16 and 32, a red, green or blue grid cell is a face to one anchor.
    """
    rng = np.random.default_rng(0)
    nodes = []
    initializers = []
    outputs = []
    for output_kind, value_count in (("score", 1), ("box", 4), ("landmarks", 10)):
        for level, stride in enumerate((8, 16, 32)):
            name = f"{output_kind}_{stride}"
            kernel = np.zeros((2 * value_count, 3, stride, stride), np.float32)
            bias = rng.uniform(1, 2, 2 * value_count).astype(np.float32)
            if output_kind == "score":
                kernel[level % 2, level] = 0.9 / stride**2
                bias[:] = 0
            initializers += [
                numpy_helper.from_array(kernel, f"{name}_kernel"),
                numpy_helper.from_array(bias, f"{name}_bias"),
                numpy_helper.from_array(np.array([-1, value_count]), f"{name}_shape"),
            ]
            conv_inputs = ["images", f"{name}_kernel", f"{name}_bias"]
            nodes += [
                helper.make_node("Conv", conv_inputs, [f"{name}_map"], strides=[stride, stride]),
                helper.make_node("Transpose", [f"{name}_map"], [f"{name}_grid"], perm=permutation),
                helper.make_node("Reshape", [f"{name}_grid", f"{name}_shape"], [name]),
            ]
            output_shape = [None, value_count]
            outputs += [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, output_shape)]
    input_shape = [1, 3, "height", "width"]
    images = helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, input_shape)
    graph = helper.make_graph(nodes, "scrfd", [images], outputs, initializers)
    opsets = [helper.make_opsetid("", 13)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def test_yunet_matches_opencv(bundle):
    image = np.full((480, 640, 3), 128, np.uint8)
    image[300:412, 500:592] = np.asarray(load_face(3))
    reference = cv2.FaceDetectorYN.create(str(bundle.detector.path), "", (640, 480), 0.6)
    _, [expected] = reference.detect(image)

    _, [score], [points] = Detector(bundle.detector, "f32").detect_faces(image[None])

    assert score == pytest.approx(expected[-1] ** 2, abs=0.01)
    assert np.allclose(points[2:].ravel(), expected[4:14], atol=2)


@pytest.mark.parametrize(
    "permutation", [[0, 2, 3, 1], [2, 3, 0, 1]], ids=["batch_first", "interleaved"]
)
@pytest.mark.parametrize(
    ("height", "width", "face_image_indices"),
    [(128, 160, [1, 16]), (1280, 1280, [1])],  # image 16 is left over from a batch of 16
)
def test_scrfd_matches_insightface(tmp_path, permutation, height, width, face_image_indices):
    from insightface.model_zoo.scrfd import SCRFD

    model_path = tmp_path / "scrfd.onnx"
    save_synthetic_scrfd(model_path, permutation)
    image = np.zeros((height, width, 3), np.uint8)
    image[8:16, 136:144, 0] = 255
    image[96:112, 16:32, 1] = 240
    image[32:64, 96:128, 2] = 225
    expected_boxes, expected_landmarks = SCRFD(str(model_path)).detect(
        np.ascontiguousarray(image[..., ::-1]), (width, height), det_thresh=MIN_SCORE
    )
    images = np.zeros((max(face_image_indices) + 1, *image.shape), np.uint8)
    images[face_image_indices] = image

    image_indices, scores, points = Detector(ModelFile(model_path), "f32").detect_faces(images)

    assert sorted(image_indices) == sorted(3 * face_image_indices)
    for image_index in face_image_indices:
        rows = image_indices == image_index
        scored_boxes = np.column_stack([points[rows, :2].reshape(-1, 4), scores[rows]])
        assert np.allclose(scored_boxes, expected_boxes, atol=0.01)
        assert np.allclose(points[rows, 2:], expected_landmarks, atol=0.01)
