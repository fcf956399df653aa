"""`make run`: clean PHOTOS, or the sample photos with the `opencv` bundle, into PROJECT."""

import os
import sys
from pathlib import Path

from face_assets.cli.main import run_console_script
from face_assets.config import SETTINGS_FILE, Settings, read_settings
from face_assets.errors import FaceAssetsError
from face_assets.models.constants import BUNDLE_NAMES
from face_assets.models.downloads import fetch_bundle
from face_assets.utils.environment import disable_telemetry
from face_assets_tests.support.material import CACHE_DIRECTORY, fetch_orl_photos


def build_clean_arguments(photos, models, project):
    settings_path = Path(project, SETTINGS_FILE)
    settings = read_settings(settings_path) if settings_path.exists() else Settings(photos=Path())
    models = models or (settings.models if photos or settings_path.exists() else "opencv")
    if models in BUNDLE_NAMES:
        fetch_bundle(models)  # here, so that a failure can name make's variable
    arguments = ["clean", str(photos or fetch_orl_photos()), "--out", project, "--models", models]
    has_sample_photos = Path(str(settings.photos)).is_relative_to(CACHE_DIRECTORY)
    return [*arguments, "--allow-removal"] if has_sample_photos else arguments


if __name__ == "__main__":
    disable_telemetry()
    try:
        sys.argv[1:] = build_clean_arguments(*map(os.environ.get, ("PHOTOS", "MODELS", "PROJECT")))
    except FaceAssetsError as error:
        sys.exit(str(error).replace("--models DIR", "make run MODELS=DIR"))
    run_console_script()
