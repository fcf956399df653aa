"""Downloading named model bundles from their publishers. No token or usage data is sent."""

import logging
import os
import tempfile
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from face_assets.errors import ModelError
from face_assets.models.constants import INSIGHTFACE_BUNDLE_NAMES, OPENCV_BUNDLE_NAME
from face_assets.utils.progress import create_progress_bar

if TYPE_CHECKING:
    import requests

logger = logging.getLogger(__name__)

DEFAULT_HUB_ENDPOINT = "https://huggingface.co"
OPENCV_FILE_BY_REPOSITORY = {
    "face_detection_yunet": "face_detection_yunet_2023mar.onnx",
    "face_recognition_sface": "face_recognition_sface_2021dec.onnx",
}
CONNECT_TIMEOUT_SECONDS = 4
READ_TIMEOUT_SECONDS = 15  # between two received bytes
CHUNK_BYTES = 2**18


def fetch_bundle(name: str) -> Path:
    """Return the directory of the named bundle. A download appears there atomically."""
    insightface_directory = Path.home() / ".insightface" / "models" / name
    if name in INSIGHTFACE_BUNDLE_NAMES and len(list(insightface_directory.glob("*.onnx"))) > 1:
        return insightface_directory
    cache_root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache_directory = cache_root / "face-assets"
    cache_directory.mkdir(parents=True, exist_ok=True)
    bundle_directory = cache_directory / name
    with FileLock(cache_directory / f"{name}.lock"):
        if not bundle_directory.is_dir():
            with tempfile.TemporaryDirectory(dir=cache_directory) as temporary_directory:
                partial_directory = Path(temporary_directory, name)
                _download_bundle(name, partial_directory)
                partial_directory.rename(bundle_directory)
    return bundle_directory


def _download_bundle(name: str, output_directory: Path) -> None:
    import requests

    output_directory.mkdir()
    try:
        if name == OPENCV_BUNDLE_NAME:
            _download_opencv_bundle(output_directory)
        else:
            _download_insightface_bundle(name, output_directory)
    except (requests.RequestException, zipfile.BadZipFile) as error:
        cause = error if isinstance(error, requests.HTTPError) else type(error).__name__
        raise ModelError(
            f"Could not download the model bundle {name} ({cause}). "
            "Without a connection, pass a directory of ONNX files: --models DIR."
        ) from error


def _download_opencv_bundle(output_directory: Path) -> None:
    endpoint = os.environ.get("HF_ENDPOINT", DEFAULT_HUB_ENDPOINT).rstrip("/")
    for repository, file_name in OPENCV_FILE_BY_REPOSITORY.items():
        url = f"{endpoint}/opencv/{repository}/resolve/main/{file_name}"
        _download_file(url, output_directory / file_name)


def _download_insightface_bundle(name: str, output_directory: Path) -> None:
    from insightface.utils.storage import model_zoo_download_url

    archive_path = output_directory / f"{name}.zip"
    _download_file(model_zoo_download_url(archive_path.name), archive_path)
    with zipfile.ZipFile(archive_path) as archive:
        for member in archive.namelist():
            if member.endswith(".onnx"):  # some archives nest their files
                (output_directory / Path(member).name).write_bytes(archive.read(member))
    archive_path.unlink()
    logger.warning(
        "%s is licensed for non-commercial research only. See docs/models.md for the alternatives.",
        name,
    )


def _download_file(url: str, path: Path) -> None:
    import pooch

    with create_progress_bar(path.name, 1, "B") as progress_bar:  # pooch sets the total
        downloader = pooch.HTTPDownloader(
            progressbar=progress_bar,
            chunk_size=CHUNK_BYTES,
            timeout=(CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS),
            hooks={"response": _reject_web_page},
        )
        downloader(url, path, None)


def _reject_web_page(response: "requests.Response", **_request_options: object) -> None:
    """A captive portal answers every request with its login page."""
    from requests import HTTPError

    is_web_page = response.headers.get("content-type", "").startswith("text/html")
    if is_web_page and response.status_code == 200:
        raise HTTPError(f"{response.url} returned a web page")
