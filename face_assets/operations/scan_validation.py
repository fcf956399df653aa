"""The checks that a scan makes before it writes anything."""

import os
from collections.abc import Mapping
from itertools import product
from operator import attrgetter
from pathlib import Path

import polars as pl

from face_assets.config import INPUT_PATH_SETTINGS, LABEL_MODES, Settings
from face_assets.errors import InputError, SettingsError
from face_assets.models.bundles import find_bundle
from face_assets.operations.listing import list_photos
from face_assets.publishing.corrections.parser import read_corrections
from face_assets.sources.combined import (
    check_disjoint_locations,
    combine_sources,
    contains_location,
    name_locations,
)
from face_assets.sources.label_matching import match_label_file
from face_assets.sources.system_files import SKIPPED_PROBLEM
from face_assets.sources.verification_pairs import check_images_option, read_verification_pairs
from face_assets.stages.support.excluded_sources import read_excluded_listing
from face_assets.storage.layout import ProjectLayout, check_project_path
from face_assets.storage.project_store import open_project_sources, parse_locations


def check_project_directory(layout: ProjectLayout, is_new_project: bool) -> None:
    root = layout.root
    check_project_path(root)
    if root.exists() and not root.is_dir():
        raise InputError(f"{root} is a file: a project needs a directory.")
    if not is_new_project:
        return
    for path in layout.list_owned_directories():
        if os.path.lexists(path):
            raise InputError(
                f"{root} is not a project, yet holds '{path.name}': choose another directory."
            )


def check_options(settings: Settings, changes: Mapping[str, str], retrain: bool) -> None:
    """Raise for a change that cannot be saved, or an option that has no effect with `settings`."""
    for name, text in changes.items():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise SettingsError(
                f"{name}={text!a} is not UTF-8, which the settings file requires: rename it."
            ) from error
    pairs_path = Path(settings.verification.pairs) if settings.verification.pairs else None
    check_images_option(pairs_path, changes.get("verification.images"))
    if retrain and settings.rounds == 1:
        raise SettingsError("--retrain has no effect with rounds=1, which trains nothing.")


def check_sources(layout: ProjectLayout, settings: Settings) -> None:
    locations = parse_locations(settings.photos, layout.root)
    if not locations:
        raise SettingsError(f"photos={settings.photos!r}: give a path or a URL.")
    check_disjoint_locations(locations)
    for excluded, location in product(parse_locations(settings.exclude, layout.root), locations):
        if contains_location(excluded, location):
            raise InputError(
                f"exclude={str(excluded)!r} contains the source {location}, so it would exclude "
                "everyone in it: give the test set alone."
            )


def check_inputs(layout: ProjectLayout, settings: Settings, listing: pl.DataFrame) -> None:
    """Raise unless the labels, input files, corrections and model bundle are usable."""
    _check_labels(layout, settings, listing)
    if excluded_sources := open_project_sources(layout, settings.exclude, settings):
        list_photos(
            combine_sources(excluded_sources), read_excluded_listing(layout, excluded_sources)
        )
    for name in INPUT_PATH_SETTINGS:
        path = attrgetter(name)(settings)
        if path and not (layout.root / path).exists():
            raise InputError(f"{name}: {layout.root / path} does not exist.")
    if settings.verification.pairs:
        read_verification_pairs(*settings.verification.resolve_paths(layout.root))
    read_corrections(layout.corrections_path)
    find_bundle(settings.models, layout.root)


def _check_labels(layout: ProjectLayout, settings: Settings, listing: pl.DataFrame) -> None:
    if settings.labels == "none":
        return
    source_names = list(name_locations(parse_locations(settings.photos, layout.root)))
    files = listing.filter(pl.col("problem").ne_missing(SKIPPED_PROBLEM))
    if settings.labels not in LABEL_MODES:
        path = layout.root / Path(settings.labels).expanduser()
        if not path.exists():
            raise InputError(f"labels: {path} does not exist: give folders, none or a label file.")
        match_label_file(path, settings.label_column, files["source"], source_names)
        return
    level = 1 if settings.label_level == "auto" else settings.label_level
    depths = files["source"].str.count_matches("/") - (len(source_names) > 1)
    if not files["label"].count() and not (depths >= level).any():
        where, remedy = f" at label_level={level}", "lower it"
        if level == 1:
            where, remedy = "", "use --labels none"
        raise InputError(
            f"{settings.photos} has no subdirectories to take labels from{where}: {remedy}."
        )
