import torch

from face_assets.models.onnx_module import OnnxModule
from face_assets.training.onnx_transforms import MIXING_MATRIX_NAME
from face_assets.training.weight_interpolation import DriftLimiter
from face_assets_tests.training.tiny_recogniser import EMBEDDING_DIM, build_trainable_model


def test_large_drift_on_few_faces_is_reduced_to_the_limit():
    torch.manual_seed(0)
    network = OnnxModule(build_trainable_model())
    probe_inputs = torch.rand(8, 3, 112, 112)
    [initial_embeddings] = network(probe_inputs)
    drift_limiter = DriftLimiter(network, probe_inputs)

    def measure_drift():
        return 1 - torch.cosine_similarity(initial_embeddings, network(probe_inputs)[0]).mean()

    mixing_matrix = network.get_named_tensors()[MIXING_MATRIX_NAME]
    mixing_matrix.data += 0.05 * torch.randn(EMBEDDING_DIM, EMBEDDING_DIM)
    assert measure_drift() > 0.01
    drift_limiter.interpolate_weights(face_count=100)
    assert 0.001 < measure_drift() < 0.002
