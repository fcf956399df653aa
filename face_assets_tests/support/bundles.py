"""Model bundle fixtures. Every test session loads this module, so it imports lazily."""

import shutil

import pytest

from face_assets_tests.support.material import fetch_opencv_models

SFACE_EMBEDDING_DIM = 128
SFACE_FEATURE_COUNT = 50176  # the inputs of its last linear layer


@pytest.fixture(scope="session")
def bundle():
    """OpenCV Zoo's YuNet and SFace."""
    from face_assets.models.bundles import open_bundle

    return open_bundle(fetch_opencv_models())


@pytest.fixture(scope="session")
def wide_bundle(tmp_path_factory, bundle):
    """A directory laid out like buffalo_l: five files, 512-d, pixels scaled outside the graph.

    The recogniser is SFace, projected to 512 dimensions and shifted so that impostors are close.
    """
    import numpy as np
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    directory = tmp_path_factory.mktemp("wide")
    onnx.save(bundle.detector.load_model(), directory / "det_10g.onnx")
    for name, image_size in {"genderage": 96, "2d106det": 192, "1k3d68": 192}.items():
        shape = [1, 3, image_size, image_size]
        inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)]
        outputs = [helper.make_tensor_value_info("y", TensorProto.FLOAT, shape)]
        graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], name, inputs, outputs)
        onnx.save(helper.make_model(graph), directory / f"{name}.onnx")

    model = bundle.recogniser.load_model()
    graph = model.graph
    _remove_pixel_normalization(graph)
    random_matrix = np.random.default_rng(0).standard_normal((512, SFACE_EMBEDDING_DIM + 1))
    basis = np.linalg.qr(random_matrix)[0].T.astype(np.float32)
    graph.initializer.append(numpy_helper.from_array(basis[:-1], "projection"))
    graph.initializer.append(numpy_helper.from_array(basis[-1], "offset"))
    graph.node.append(helper.make_node("LpNormalization", [graph.output[0].name], ["normalized"]))
    graph.node.append(helper.make_node("Gemm", ["normalized", "projection", "offset"], ["wide"]))
    graph.output[0].CopyFrom(helper.make_tensor_value_info("wide", TensorProto.FLOAT, [1, 512]))
    onnx.save(model, directory / "w600k_r50.onnx")
    return directory


@pytest.fixture(scope="session")
def weak_bundle(tmp_path_factory, bundle):
    """A directory whose SFace has noise in four outputs: a random projection of its features."""
    import numpy as np
    import onnx
    from onnx import helper, numpy_helper

    directory = tmp_path_factory.mktemp("weak")
    shutil.copy(bundle.detector.path, directory)
    model = bundle.recogniser.load_model()
    graph = model.graph
    [features_name] = [node.input[0] for node in graph.node if node.op_type == "Gemm"]
    projection = np.zeros((SFACE_FEATURE_COUNT, SFACE_EMBEDDING_DIM), np.float32)
    projection[:, :4] = 0.023 * np.random.default_rng(0).standard_normal((SFACE_FEATURE_COUNT, 4))
    mean_noise = _compute_mean_activation(bundle.recogniser, features_name) @ projection
    graph.initializer.append(numpy_helper.from_array(projection, "w"))
    graph.initializer.append(numpy_helper.from_array(-mean_noise, "b"))
    graph.node.append(helper.make_node("LpNormalization", [graph.output[0].name], ["unit"]))
    graph.node.append(helper.make_node("Gemm", [features_name, "w", "b"], ["noise"]))
    graph.node.append(helper.make_node("Add", ["unit", "noise"], ["weak"]))
    graph.output[0].name = "weak"
    onnx.save(model, directory / "weak.onnx")
    return directory


def _remove_pixel_normalization(graph):
    subtraction, multiplication = (node for node in graph.node if node.op_type in ("Sub", "Mul"))
    first_layer = next(node for node in graph.node if multiplication.output[0] in node.input)
    first_layer.input[0] = subtraction.input[0]
    graph.node.remove(subtraction)
    graph.node.remove(multiplication)


def _compute_mean_activation(sface_file, tensor_name):
    """Return the mean of a tensor inside SFace over one photo of each ORL person."""
    import numpy as np
    from onnx import TensorProto

    from face_assets.models.backends.openvino_backend import OpenVinoBackend
    from face_assets_tests.support.photos import load_face

    model = sface_file.load_model()
    model.graph.output.add(name=tensor_name).type.tensor_type.elem_type = TensorProto.FLOAT
    backend = OpenVinoBackend(
        model, mean=0.0, std=1.0, image_size=112, batch_size=4, precision="f32"
    )
    crops = np.stack([load_face(person).resize((112, 112)) for person in range(1, 41)])
    batches = np.split(crops, len(crops) // backend.fixed_batch_size)
    return np.concatenate([backend.run_inference(batch)[1] for batch in batches]).mean(0)
