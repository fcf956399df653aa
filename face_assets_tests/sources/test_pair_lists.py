import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import face_assets
from face_assets.errors import InputError
from face_assets.extraction.alignment import LANDMARK_TEMPLATE
from face_assets.extraction.embedding import Recogniser
from face_assets.operations.template_scoring import score_templates
from face_assets.sources.template_protocol import read_template_protocol
from face_assets.sources.verification_pairs import read_verification_pairs
from face_assets_tests.support.material import fetch_opencv_models
from face_assets_tests.support.photos import load_face


def write_files(directory, contents):
    for name, text in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def list_pairs(path, image_directory=None):
    pairs = read_verification_pairs(path, image_directory)
    names = np.array([image.stem for image in pairs.images])[pairs.image_indices].tolist()
    return [(*pair, flag) for pair, flag in zip(names, pairs.is_same_person, strict=True)]


@pytest.fixture(scope="module")
def calfw_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("calfw")
    write_files(directory, {f"aligned images/{name}.jpg": "" for name in ("a", "b", "c")})
    return directory


@given(st.sampled_from([" ", "\t", ",", "; ", "  "]), st.sampled_from(["\n", "\r\n", " \n\n"]))
def test_each_fold_of_calfw_has_both_kinds_of_pair(calfw_directory, separator, line_end):
    genuine = [f"{name}.jpg{separator}{fold}" for fold in range(1, 11) for name in "abab"]
    impostors = [f"{name}.jpg{separator}0" for name in "ac" * 20]
    path = calfw_directory / "pairs_CALFW.txt"
    path.write_text(line_end.join(genuine + impostors), "utf-8-sig")
    assert list_pairs(path) == ([("a", "b", True)] * 2 + [("a", "c", False)] * 2) * 10


def test_labelled_pairs_of_mixed_kinds_keep_their_order(calfw_directory):
    (calfw_directory / "list.txt").write_text("a.jpg c.jpg 0\na.jpg b.jpg 1\nb.jpg c.jpg -1")
    expected = [("a", "c", False), ("a", "b", True), ("b", "c", False)]
    assert list_pairs(calfw_directory / "list.txt") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.jpg 1\nb.jpg 1\na.jpg 0", "line 3: the pair has no second line"),
        ("a.jpg 1\na.jpg 0\nc.jpg 0", "line 2: the label differs"),
        ("a.jpg 1\nd.jpg 1", "line 2: no image"),
        ("a.jpg b.jpg yes", "line 1: expected `file1 file2 label`"),
    ],
)
def test_an_invalid_list_is_refused_at_its_line(calfw_directory, text, message):
    (calfw_directory / "invalid.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_verification_pairs(calfw_directory / "invalid.txt")


def test_cfp_pairs_number_the_frontal_and_the_profile_list(tmp_path):
    images = {"F": ["001/frontal/f1", "002/frontal/f2"], "P": ["001/profile/p1", "002/profile/p2"]}
    for view, names in images.items():
        lines = [f"{number} ../Data/Images/{name}.jpg" for number, name in enumerate(names, 1)]
        write_files(tmp_path, {f"Protocol/Pair_list_{view}.txt": "\n".join(lines)})
        write_files(tmp_path, {f"Data/Images/{name}.jpg": "" for name in names})
    split = tmp_path / "Protocol/Split/FP"
    folds = {"01/same.txt": "1,1", "01/diff.txt": "1,2", "02/same.txt": "2,2", "02/diff.txt": "2,1"}
    write_files(split, folds)
    expected = [("f1", "p1", True), ("f1", "p2", False), ("f2", "p2", True), ("f2", "p1", False)]
    assert list_pairs(split) == expected
    assert read_verification_pairs(split).fold_count == 2
    assert list_pairs(split, (tmp_path / "Data/Images").rename(tmp_path / "moved")) == expected
    (split / "02/diff.txt").write_text("2,3")
    with pytest.raises(InputError, match=r"diff\.txt, line 1"):
        read_verification_pairs(split, tmp_path / "moved")


@pytest.fixture
def template_pairs_path(tmp_path):
    """Each of 3 people has two templates: one photo, and a photo with a video of two frames."""
    (tmp_path / "loose_crop").mkdir()
    lines = []
    for person in (1, 2, 3):
        for number, template, medium in ((1, 0, 1), (2, 1, 2), (3, 1, 3), (4, 1, 3)):
            name = f"{person}_{number}.png"
            load_face(person, number).resize((112, 136)).save(tmp_path / "loose_crop" / name)
            lines.append(f"{name} {person}{template} {person}{medium}")
    pairs = [f"{a}0 {b}1 {int(a == b)}" for a in (1, 2, 3) for b in (1, 2, 3)]
    files = {"face_tid_mid": lines, "template_pair_label": pairs}
    write_files(tmp_path, {f"meta/ijb_{key}.txt": "\n".join(rows) for key, rows in files.items()})
    return tmp_path / "meta/ijb_template_pair_label.txt"


def test_templates_without_landmarks_are_detected_and_have_no_accuracy(template_pairs_path):
    result = face_assets.evaluate_model(fetch_opencv_models(), template_pairs_path)
    assert (result.pair_count, result.impostor_pair_count, result.accuracy) == (9, 6, None)
    assert result.true_accept_rates[1e-6] == 1

    template_pairs_path.write_text("10 11 1\n10 99 0")
    with pytest.raises(InputError, match="template 99"):
        read_template_protocol(template_pairs_path)


def test_a_template_weights_media_equally_and_images_by_score(template_pairs_path, bundle):
    scores = {1: 1, 2: 0.9, 3: 0.2, 4: 0.7}
    coordinates = " ".join(map(str, np.add(LANDMARK_TEMPLATE, [0, 10]).ravel()))
    lines = [f"{p}_{n}.png {coordinates} {scores[n]}" for p in (3, 2, 1) for n in scores]
    template_pairs_path.with_name("ijb_name_5pts_score.txt").write_text("\n".join(lines))
    recogniser = Recogniser(bundle.recogniser, "f32")
    cosines, _ = score_templates(read_template_protocol(template_pairs_path), recogniser, None)

    def embed_image(number):
        crop = np.asarray(load_face(1, number).resize((112, 136)))[10:122]
        return (
            recogniser.compute_outputs(np.stack([crop, crop[:, ::-1]]))[0].sum(0) * scores[number]
        )

    first, second = embed_image(1), embed_image(2) + (embed_image(3) + embed_image(4)) / 2
    expected = first @ second / np.linalg.norm(first) / np.linalg.norm(second)
    assert cosines[0] == pytest.approx(expected, abs=1e-4)
