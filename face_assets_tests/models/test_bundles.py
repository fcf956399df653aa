import hashlib
import pickle
import shutil

import numpy as np
import onnx
import pytest
from insightface.model_zoo.arcface_onnx import ArcFaceONNX

from face_assets.errors import ModelError
from face_assets.models.bundles import find_bundle, open_bundle
from face_assets.models.model_file import ModelFile
from face_assets.utils.arrays import compute_row_dot_products, l2_normalize
from face_assets_tests.models.graphs import embed_crops, generate_images, parse_model
from face_assets_tests.support.photos import load_face

# Its embedding is the mean of each input channel.
CHANNEL_MEANS = """(float[1,3,112,112] x) => (float[1,3] means) {
    means = ReduceMean<axes = [2, 3], keepdims = 0>(x)
}"""
MEANS_AND_MAXIMA = """(float[1,3,112,112] x) => (float[1,3] maxima, float[1,3] means) {
    maxima = ReduceMax<axes = [2, 3], keepdims = 0>(x)
    means = ReduceMean<axes = [2, 3], keepdims = 0>(x)
}"""


@pytest.fixture
def directory(tmp_path, bundle):
    shutil.copy(bundle.detector.path, tmp_path / "a.onnx")
    onnx.save(parse_model(CHANNEL_MEANS), tmp_path / "b.onnx")
    return tmp_path


def assert_embeds_like_insightface(recogniser_file, reference):
    crops = np.stack([load_face(person).resize((112, 112)) for person in range(1, 5)])
    crops = (crops * [1, 0.8, 0.6]).astype(np.uint8)  # so that the channel order matters
    expected = np.concatenate([reference.get_feat(crop[..., ::-1]) for crop in crops])
    actual = embed_crops(recogniser_file.load_model(), crops, precision="auto")
    assert compute_row_dot_products(l2_normalize(actual), l2_normalize(expected)).min() >= 0.999


def test_buffalo_layout_embeds_like_insightface(wide_bundle):
    bundle = open_bundle(wide_bundle)
    assert bundle.detector.path.name == "det_10g.onnx"
    assert bundle.recogniser.path.name == "w600k_r50.onnx"
    assert_embeds_like_insightface(bundle.recogniser, ArcFaceONNX(str(bundle.recogniser.path)))


def test_model_that_normalizes_its_input_embeds_like_insightface(bundle, tmp_path):
    onnx.save(bundle.recogniser.load_model(), tmp_path / "float.onnx")
    reference = ArcFaceONNX(str(tmp_path / "float.onnx"))
    reference.input_mean = 0.0
    reference.input_std = 1.0
    assert_embeds_like_insightface(bundle.recogniser, reference)


def test_missing_duplicate_or_damaged_model_is_named(directory):
    (directory / "b.onnx").unlink()
    with pytest.raises(ModelError, match="No face recogniser"):
        open_bundle(directory)
    shutil.copy(directory / "a.onnx", directory / "b.onnx")
    with pytest.raises(ModelError, match=r"more than one detector \(a.onnx, b.onnx\)"):
        open_bundle(directory)
    (directory / "b.onnx").write_bytes((directory / "a.onnx").read_bytes()[:5000])
    with pytest.raises(ModelError, match=r"b\.onnx is damaged"):
        open_bundle(directory)
    with pytest.raises(ModelError, match=r"No models at absent.*buffalo_l"):
        find_bundle("absent", directory)


def test_immich_layout_is_found(directory):
    for name, subdirectory in {"a.onnx": "detection", "b.onnx": "recognition"}.items():
        (directory / subdirectory).mkdir()
        (directory / name).rename(directory / subdirectory / "model.onnx")
    bundle = open_bundle(directory)
    assert bundle.detector.path == directory / "detection/model.onnx"
    assert bundle.recogniser.path == directory / "recognition/model.onnx"


def test_model_with_symbolic_size_does_not_displace_a_plain_recogniser(directory):
    onnx.save(parse_model(CHANNEL_MEANS.replace("112,112", "h,w")), directory / "c.onnx")
    assert open_bundle(directory).recogniser.path.name == "b.onnx"
    (directory / "b.onnx").unlink()
    assert open_bundle(directory).recogniser.path.name == "c.onnx"


def test_digest_is_the_files_hash_and_survives_pickling(directory):
    bundle = open_bundle(directory)
    expected_digest = hashlib.sha256((directory / "b.onnx").read_bytes()).hexdigest()
    assert bundle.recogniser.digest == expected_digest
    (directory / "b.onnx").unlink()
    assert pickle.loads(pickle.dumps(bundle)).recogniser.digest == expected_digest


def test_bundle_is_cached_until_external_weights_change(directory, tmp_path_factory):
    path = directory / "a.onnx"
    weights_path = directory / "weights/detector.bin"
    weights_path.parent.mkdir()
    model = ModelFile(path).load_model()
    onnx.save(model, path, save_as_external_data=True, location="weights/detector.bin")
    bundle = find_bundle(".", directory)
    original_digest = bundle.detector.digest
    assert find_bundle(".", directory) is bundle

    copy_path = tmp_path_factory.mktemp("copy") / "detector.onnx"
    bundle.detector.copy_file(copy_path)
    assert ModelFile(copy_path).list_files() == [copy_path]

    weights_path.write_bytes(bytes(weights_path.stat().st_size))
    assert find_bundle(".", directory).detector.digest != original_digest
    weights_path.unlink()
    with pytest.raises(ModelError, match="unusable external weights"):
        find_bundle(".", directory)


def test_bundle_toml_selects_files(directory):
    shutil.copy(directory / "a.onnx", directory / "c.onnx")
    shutil.copy(directory / "b.onnx", directory / "d.onnx")
    (directory / "bundle.toml").write_text("detector.file = 'c.onnx'\nrecogniser.file = 'd.onnx'")
    bundle = open_bundle(directory)
    assert [path.name for path in bundle.list_files()] == ["c.onnx", "d.onnx"]


def test_stated_properties_apply_without_bundle_toml_once_saved(directory, tmp_path_factory):
    onnx.save(parse_model(MEANS_AND_MAXIMA), directory / "b.onnx")
    with pytest.raises(ModelError, match=r"Set recogniser\.output .* one of: maxima, means"):
        open_bundle(directory)
    (directory / "bundle.toml").write_text(
        "[recogniser]\nchannel_order = 'bgr'\nmean = [10, 20, 30]\nstd = 64\noutput = 'means'"
    )
    recogniser = open_bundle(directory).recogniser
    crops = generate_images(2)
    expected = (crops.mean((1, 2))[:, ::-1] - [10, 20, 30]) / 64
    assert np.allclose(embed_crops(recogniser.load_model(), crops), expected, atol=1e-3)

    copy_path = tmp_path_factory.mktemp("copy") / "recogniser.onnx"
    recogniser.copy_file(copy_path)
    assert ModelFile(copy_path).load_model() == recogniser.load_model()


def test_stated_properties_change_only_the_recognisers_digest(directory):
    bundles = [find_bundle(".", directory)]
    for text in ("recogniser.mean = 0", "recogniser.mean = 100"):
        (directory / "bundle.toml").write_text(text)
        bundles.append(find_bundle(".", directory))
    assert len({bundle.recogniser.digest for bundle in bundles}) == 3
    assert len({bundle.detector.digest for bundle in bundles}) == 1


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("[recogniser", "not valid TOML"),
        ("recogniser.std = 0", r"recogniser\.std=0"),
        ("recogniser.channels = 'bgr'", r"recogniser\.channels='bgr'"),
        ("recogniser.output = 'other'", "no embedding output named 'other'"),
        ("detector.file = 'absent.onnx'", r"detector\.file='absent\.onnx'"),
        ("detector.file = 'b.onnx'", r"No face detector .* in .*b\.onnx"),
    ],
)
def test_invalid_bundle_toml_names_the_entry(directory, text, expected_message):
    (directory / "bundle.toml").write_text(text)
    with pytest.raises(ModelError, match=expected_message):
        open_bundle(directory)
