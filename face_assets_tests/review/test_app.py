"""The review session, its server and its pages, on one small labelled project."""

import io
import shutil
import threading
from unittest.mock import patch

import httpx
import pytest
from PIL import Image, ImageFilter
from playwright.sync_api import expect

import face_assets
from face_assets import api
from face_assets.errors import InputError, OutdatedOutputError
from face_assets.execution.cache import StageCache
from face_assets.execution.output import ALL_SHARDS
from face_assets.operations.review import model_worker
from face_assets.pipeline import FACES, build_pipeline
from face_assets.review.server import ReviewServer
from face_assets.stages.support.training_corrections import TRAINING_CORRECTIONS
from face_assets.storage.locks import lock_project
from face_assets.storage.project_store import ProjectStore
from face_assets_tests.support.direct_runs import bypass_dagster, run_direct_clean
from face_assets_tests.support.photos import load_face, save_people
from face_assets_tests.support.projects import read_manifest

MARKUP_NAME = '<img src=x onerror=alert(1)> "é" #?%20&'
TIMEOUT_MILLISECONDS = 180_000  # for a rebuild on a loaded machine


@pytest.fixture(scope="module")
def original_project(tmp_path_factory):
    """Five people. The first also has a copied photo and a blurred one."""
    directory = tmp_path_factory.mktemp("review")
    photos = save_people(directory / "photos", range(1, 6), range(1, 6))
    shutil.copy(photos / "s1/1.png", photos / "s1/copy.png")
    load_face(1, 7).filter(ImageFilter.GaussianBlur(3)).save(photos / "s1/blurred.png")
    (photos / "s1/notes.txt").write_text("private")
    (photos / "s5").rename(photos / MARKUP_NAME)
    run_direct_clean(photos, directory / "project", "--labels=folders", "--rounds=1")
    return directory / "project"


@pytest.fixture
def project(original_project, tmp_path):
    return shutil.copytree(original_project, tmp_path / "project")


@pytest.fixture
def face_ids(original_project):
    return dict(read_manifest(original_project)["source", "face_id"].rows())


@pytest.fixture(autouse=True)
def call_models_in_process():
    """Starting the worker would take most of a test's time. benchmarks/review.py uses it."""
    with patch.object(model_worker, "call_in_worker", lambda function, *args: function(*args)):
        yield


@pytest.fixture
def session(project):
    return open_session(project)


@pytest.fixture
def url(project):
    server = ReviewServer(project)
    thread = threading.Thread(target=server.serve_requests)
    thread.start()
    yield server.url
    server.stop_serving()
    thread.join()


def open_session(project):
    session = api.open_review(project)
    session.wait_for_questions()
    return session


def list_outcomes(session):
    faces = session.list_faces(limit=1000)["items"]
    return {face["id"]: face["identity"] or face["dropped"] for face in faces}


def group_faces(outcomes):
    return {frozenset(f for f in outcomes if outcomes[f] == value) for value in outcomes.values()}


def update_dataset(project):
    with bypass_dagster():
        face_assets.open_project(project).update_dataset()


def test_the_rebuilt_dataset_is_what_the_session_showed(session, project, face_ids):
    session.save_edit("move_faces", face_ids=[face_ids["s2/1.png"]], identity="s3")
    session.save_edit("name_identity", identity="s2", name="=Ann, B.")
    session.save_edit("split_faces", face_ids=[face_ids["s4/1.png"], face_ids["s4/2.png"]])
    session.save_edit("split_faces", face_ids=[face_ids["s1/blurred.png"]])
    session.save_edit("merge_identities", identities=["s1", "s3"])
    drop = session.save_edit("drop_identities", identities=[MARKUP_NAME])
    shown = list_outcomes(session)
    assert shown[face_ids["s2/2.png"]] == "=Ann, B."
    assert list_outcomes(api.open_review(project)) == shown  # as after a crash

    update_dataset(project)
    assert group_faces(list_outcomes(session)) == group_faces(shown)
    assert len(read_manifest(project).filter(identity="=Ann, B.")) == 4
    assert session.get_status()["pending_edit_count"] == 0
    assert session.undo_edit(drop["review_id"]) == {"is_applied": True}
    assert session.get_status()["undone_row_count"] == 5


def test_two_sessions_a_text_editor_and_a_locked_project_lose_nothing(session, project, face_ids):
    other_session = api.open_review(project)
    with lock_project(project):
        first = session.save_edit("drop_faces", face_ids=[face_ids["s2/1.png"]])
        other_session.save_edit("drop_faces", face_ids=[face_ids["s2/2.png"]])
    with (project / "corrections.csv").open("a") as file:
        file.write("move,s2/3.png,s4")
    session.undo_edit(first["review_id"])
    outcomes = list_outcomes(other_session)
    assert [outcomes[face_ids[f"s2/{n}.png"]] for n in (1, 2, 3)] == ["s2", "corrected", "s4"]
    assert [edit["action"] for edit in session.list_edits()] == ["move", "drop"]


def test_edits_become_training_labels(session, project, face_ids):
    session.save_edit("merge_identities", identities=["s2", "s3"])
    session.save_edit("drop_faces", face_ids=[face_ids["s4/1.png"]])
    store, pipeline = ProjectStore(project), build_pipeline(1)
    stages = (pipeline.rounds[0].labels, FACES, pipeline.rounds[0].embeddings)
    corrections = TRAINING_CORRECTIONS.load_value(store, ALL_SHARDS)
    clusters = dict(corrections.read_clusters(*map(StageCache(store).open_output, stages)).rows())
    assert clusters[face_ids["s2/1.png"]] == clusters[face_ids["s3/1.png"]]
    assert clusters[face_ids["s4/1.png"]] is None
    assert len(set(clusters.values()) - {None}) == 4


def test_an_edit_that_cannot_work_is_refused_with_its_cause(session, project, face_ids):
    [duplicate_id] = read_manifest(project).filter(dropped="duplicate")["face_id"]
    for command, arguments, message in [
        ("drop_faces", {"face_ids": [duplicate_id]}, "drop its original"),
        ("move_faces", {"face_ids": [duplicate_id], "identity": "s2"}, "is the same file as"),
        ("move_faces", {"face_ids": [face_ids["s2/1.png"]], "identity": "x"}, "No identity"),
        ("name_identity", {"identity": "s1", "name": "S2"}, "Another identity is called 's2'"),
        ("name_identity", {"identity": "s1", "name": "a/b"}, "cannot name a directory"),
        ("merge_identities", {"identities": ["s1", "s1"]}, "at least two"),
    ]:
        with pytest.raises(InputError, match=message):
            session.save_edit(command, **arguments)
    assert not (project / "corrections.csv").exists()


def test_the_first_questions_find_a_merged_pair_and_a_wrongly_dropped_face(project, face_ids):
    (project / "corrections.csv").write_text("merge,s2,s3")
    update_dataset(project)
    (project / "corrections.csv").unlink()  # the merge is now an error of the dataset
    session = open_session(project)

    def get_top_question(kind):
        questions = [session.get_question(rank)["question"] for rank in range(2)]
        return next(each for each in questions if each and each["kind"] == kind)

    question, same_question = get_top_question("split"), get_top_question("split")
    assert question["subject"]["face_count"] == 5
    edit = session.answer_question(question["id"], None)
    assert session.get_status()["identity_count"] == 5
    with pytest.raises(OutdatedOutputError, match="Not saved"):
        session.answer_question(same_question["id"], 0)

    restore = get_top_question("restore")
    assert restore["subject"]["faces"][0]["id"] == face_ids["s1/blurred.png"]
    assert session.answer_question(restore["id"], 0)["identity"] == "s1"
    session.undo_edit(edit["review_id"])
    assert get_top_question("split")["subject"] == question["subject"]


def test_identities_that_were_separated_can_be_merged_again(session, face_ids):
    before = group_faces(list_outcomes(session))
    edit = session.save_edit("split_faces", face_ids=[face_ids["s2/1.png"], face_ids["s2/2.png"]])
    session.save_edit("move_faces", face_ids=[face_ids["s2/3.png"]], identity=edit["identity"])
    session.save_edit("merge_identities", identities=[edit["identity"], "s2"])
    assert group_faces(list_outcomes(session)) == before


def test_filters_and_searches_select_the_expected_items(session, face_ids):
    def list_ids(**query):
        return [face["id"] for face in session.list_faces(**query)["items"]]

    assert list_ids(search="BLURRED") == list_ids(outcome="blurry") == [face_ids["s1/blurred.png"]]
    assert list_ids(limit=7) + list_ids(offset=7) == list_ids()
    assert len(list_ids(outcome="dropped")) == 2
    assert session.list_faces(search="notes")["files_without_faces"][0]["dropped"] == "not_a_photo"
    assert session.list_identities(search="e\u0301")["items"][0]["name"] == MARKUP_NAME
    assert session.list_identities(min_size=6)["total"] == 0
    assert session.suggest_identities([face_ids["s3/1.png"]])[0]["name"] == "s3"


def test_a_forgotten_face_is_no_longer_served(session, project, face_ids):
    face_id = face_ids["s2/1.png"]
    assert Image.open(io.BytesIO(session.read_original(face_id))).size == load_face(2).size
    session.save_edit("drop_faces", face_ids=[face_id])
    with bypass_dagster():
        face_assets.open_project(project).forget_photo("s2/1.png")
    for read_image in (session.read_crop, session.read_original):
        with pytest.raises(InputError, match="has no face"):
            read_image(face_id)


def test_the_server_needs_the_token_a_loopback_host_and_its_own_origin(url, project, face_ids):
    origin = str(httpx.URL(url).join("/")).rstrip("/")
    edit = {"command": "drop_faces", "face_ids": [face_ids["s2/1.png"]]}
    with httpx.Client(base_url=url, trust_env=False) as client:
        assert httpx.URL(url).host == "127.0.0.1"
        assert client.get(f"{origin}/wrong/api/status").status_code == 403
        assert client.get("api/status", headers={"Host": "example.test"}).status_code == 403
        assert client.post("api/edit", json=edit, headers={"Origin": "null"}).status_code == 403
        assert client.get("originals/notes.txt").status_code == 400
        assert client.get("%2e%2e/routes.py").status_code == 404
        assert client.post("api/edit", content="[").status_code == 400
        assert "limit" in client.get("api/faces?limit=0").json()["error"]
        assert "readable" in client.post("api/search-photo", content="text").json()["error"]
        assert not (project / "corrections.csv").exists()
        assert client.post("api/edit", json=edit, headers={"Origin": origin}).is_success
    with pytest.raises(InputError, match="Choose another"):
        ReviewServer(project, httpx.URL(url).port)


def test_a_review_in_chromium_with_the_keyboard_alone(url, page, project, face_ids, tmp_path):
    requested_urls, page_errors = [], []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.on("pageerror", lambda error: page_errors.append(error))
    page.on("dialog", lambda dialog: page_errors.append(dialog.message))
    page.set_default_timeout(TIMEOUT_MILLISECONDS)

    def press_keys(*keys, then_expect):
        for key in keys:
            page.keyboard.press(key)
        page.locator(then_expect).first.wait_for()

    page.goto(url)
    page.get_by_text("Was this face wrongly dropped?").wait_for()
    press_keys("y", then_expect="text=Apply 1 edit")
    press_keys("z", then_expect="text=Was this face wrongly dropped?")
    press_keys("y", then_expect="text=Apply 1 edit")
    press_keys("/", *"onerror", "Enter", then_expect="text=1 identity")
    expect(page.locator(".tile b")).to_have_text([MARKUP_NAME])
    press_keys("ArrowRight", "Enter", then_expect=".faces .tile")
    expect(page.locator("h1")).to_have_text(MARKUP_NAME)
    press_keys("n", *"Eve", "Enter", then_expect="h1:text-is('Eve')")
    page.locator(".tile").first.wait_for()
    press_keys("ArrowRight", "Enter", then_expect=".trace dt:text('quality_labels')")
    expect(page.locator(".frame img")).to_have_js_property("naturalWidth", load_face(5).width)
    expect(page.locator(".box")).to_be_visible()
    press_keys("Escape", "Space", "Shift+ArrowRight", "m", then_expect=".picker")
    press_keys(*"s4", "Enter", then_expect="text=Apply 3 edits")
    page.reload()
    expect(page.locator(".tile")).to_have_count(3, timeout=TIMEOUT_MILLISECONDS)

    page.set_viewport_size({"width": 360, "height": 700})
    for key, selector in [
        ("e", ".edits"),
        ("i", ".pending"),
        ("f", ".faces .tile"),
        ("q", ".questions > *"),
    ]:
        press_keys(key, then_expect=selector)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    load_face(3, 9).save(tmp_path / "query.png")
    page.set_input_files("#photo-file", tmp_path / "query.png")
    assert page.locator(".identity-row b").first.text_content() == "s3"
    press_keys("Escape", "Control+Enter", then_expect="#banner.running")
    page.get_by_text("The dataset is up to date").wait_for()
    sizes = dict(read_manifest(project)["identity"].value_counts().rows())
    assert (sizes["s1"], sizes["s4"], sizes["Eve"]) == (6, 7, 3)
    assert not page_errors
    assert all(each.startswith(url) for each in requested_urls)
