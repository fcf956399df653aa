"""The code location that Dagster loads: the project in $FACE_ASSETS_PROJECT, or in ./data."""

import gc

from face_assets.orchestration.code_location import build_code_location
from face_assets.utils.environment import check_operating_system, disable_telemetry

check_operating_system()
disable_telemetry()
defs = build_code_location()
gc.freeze()  # the libraries' objects last as long as the process: collecting them wastes a second
