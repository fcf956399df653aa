"""A recogniser on raw pixels, fitted to one project's crops, which trains in a second."""

import shutil

import numpy as np
import onnx
from onnx import numpy_helper

from face_assets.extraction.decoding.jpeg import decode_jpeg

MODEL_TEMPLATE = """
<ir_version: 8, opset_import: ["" : 17]>
recogniser (float[N, 3, 112, 112] crops) => (float[N, 128] embeddings) {{
    centered = Add(crops, negative_mean)
    pooled = AveragePool<kernel_shape = [8, 8], strides = [8, 8]>(centered)
    activated = {activation}(pooled)
    features = Flatten(activated)
    embeddings = Gemm(features, projection)
}}
"""
EMBEDDING_DIM = 128
SCATTER_REGULARIZATION = 0.01
NOISY_OUTPUT_COUNT = 4
NOISY_OUTPUT_GAIN = 4  # what retraining can correct


def write_pixel_bundle(directory, detector_path, project, activation):
    """Project the pooled pixels randomly, after whitening their scatter within each identity."""
    inputs_by_identity = [read_inputs(path) for path in sorted(project.glob("dataset/faces/*/"))]
    mean_input = np.concatenate(inputs_by_identity).mean(0)
    deviations = np.concatenate([inputs - inputs.mean(0) for inputs in inputs_by_identity])
    pooled_deviations = deviations.reshape(-1, 3, 14, 8, 14, 8).mean((3, 5))
    scatter = np.cov(pooled_deviations.reshape(len(deviations), -1), rowvar=False)
    variances, axes = np.linalg.eigh(scatter)
    whitening = axes / np.sqrt(variances + SCATTER_REGULARIZATION) @ axes.T
    projection = whitening @ np.random.default_rng(0).standard_normal((len(axes), EMBEDDING_DIM))
    projection[:, :NOISY_OUTPUT_COUNT] *= NOISY_OUTPUT_GAIN

    model = onnx.parser.parse_model(MODEL_TEMPLATE.format(activation=activation))
    for name, weights in {"negative_mean": -mean_input, "projection": projection}.items():
        model.graph.initializer.append(numpy_helper.from_array(weights.astype(np.float32), name))
    directory.mkdir()
    shutil.copy(detector_path, directory)
    onnx.save(model, directory / "pixels.onnx")
    return directory


def read_inputs(crop_directory):
    """Return the normalized crops, of shape (crop_count, 3, 112, 112)."""
    crops = np.stack([decode_jpeg(path.read_bytes()) for path in sorted(crop_directory.iterdir())])
    return crops.transpose(0, 3, 1, 2) / np.float32(127.5) - 1
