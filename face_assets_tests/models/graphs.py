"""Small ONNX graphs, and running a loaded recogniser."""

import numpy as np
import onnx.parser

from face_assets.models.backends.factory import create_backend
from face_assets.models.onnx_graphs import infer_pixel_normalization


def parse_model(graph_text, opset_version=17):
    header = f'<ir_version: 8, opset_import: ["" : {opset_version}]>'
    return onnx.parser.parse_model(f"{header} graph {graph_text}")


def generate_images(count, height=112, width=112):
    """Return smooth RGB images whose channels differ."""
    blocks = np.random.default_rng(0).integers(0, 256, (count, height // 8, width // 8, 3), "u1")
    return blocks.repeat(8, 1).repeat(8, 2)


def embed_crops(model, crops, precision="f32"):
    """Run a loaded recogniser on the selected backend."""
    mean, std = infer_pixel_normalization(model.graph)
    backend = create_backend(
        model, mean=mean, std=std, image_size=112, batch_size=len(crops), precision=precision
    )
    batches = np.split(crops, len(crops) // (backend.fixed_batch_size or len(crops)))
    outputs = [backend.run_inference(batch) for batch in batches]
    assert {len(batch_outputs) for batch_outputs in outputs} == {1}
    return np.concatenate([embeddings for [embeddings] in outputs])


def assert_close(actual, expected, relative_tolerance=1e-3):
    assert actual.shape == expected.shape
    assert abs(actual - expected).max() < relative_tolerance * abs(expected).max()
