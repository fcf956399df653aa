"""Which photos `forget` must remove, judged by what is stored, however outdated.

Only the rows that a predicate selects are loaded, so memory does not grow with the project.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from more_itertools import chunked
from polars import col

from face_assets.errors import DamagedFileError, FaceAssetsError, InputError, SetupError
from face_assets.execution.cache import StageCache
from face_assets.extraction.decoding.jpeg import decode_jpegs
from face_assets.extraction.quality import QUALITY_DROP_REASONS
from face_assets.models.devices import get_crop_batch_size
from face_assets.pipeline import build_pipeline
from face_assets.publishing.file_names import FACES_DIRECTORY
from face_assets.publishing.published_crops import read_published_crop
from face_assets.schemas import MANIFEST, NAMES, DropReason
from face_assets.sources.base import Source, format_source_name
from face_assets.sources.containers.formats import find_container_format, match_member_names
from face_assets.sources.factory import open_source
from face_assets.sources.video.container import VideoContainer
from face_assets.stages.support.model_loading import load_recogniser
from face_assets.stages.support.template_matching import match_stored_faces
from face_assets.storage.project_store import ProjectStore
from face_assets.storage.tables import read_table
from face_assets.utils.arrays import FloatArray
from face_assets.utils.hashing import hash_file
from face_assets.utils.threads import map_in_threads

TEMPLATE_CROP_COUNT = 256  # the mean of more faces hardly differs
SIMILAR_IDENTITY_FRACTION = 0.5  # of an identity's faces that match the template
MANIFEST_COLUMNS = ["source", "sha256", "face_id", "identity", "dropped", "crop"]
UNRECOGNIZED_REASONS = [reason.value for reason in (*QUALITY_DROP_REASONS, DropReason.NO_FACE)]


class Selection(NamedTuple):
    photo_hashes: set[str]
    names: set[str]  # that nobody else may take from now on
    template: FloatArray | None = None
    similar_identities: tuple[str, ...] = ()


def select_photo(store: ProjectStore, photo: str) -> Selection:
    """Select the photo, or a video's frames, and their copies.

    The photo may be deleted already, or not yet cleaned.
    """
    hash_sets = (_hash_named_photos(store, name) for name in store.list_candidate_names(photo))
    photo_hashes = (
        next(filter(None, hash_sets), None)
        or _hash_relative_path(store, photo)
        or _hash_local_file(Path(photo))
    )
    if not photo_hashes:
        if _is_archive(photo):  # a shell's completion of a member's path stops there
            raise InputError(f"{photo} is an archive: name one of its photos, as in {photo}/NAME.")
        locations = ", ".join(str(source.location) for source in store.sources.values())
        raise InputError(f"No photo {photo} in {locations}, or in any earlier dataset.")
    photo_hashes |= _hash_duplicates(store, col("sha256").is_in(photo_hashes))
    is_selected = col("sha256").is_in(photo_hashes)
    emptied_identities = _find_identities(store, is_selected, min_fraction=1)
    return Selection(photo_hashes, _list_names(store, emptied_identities))


def select_identity(store: ProjectStore, identity: str) -> Selection:
    """Select the identity's photos, their copies, and those with a similar, unkept face."""
    own_faces = store.face_registry.read_faces(col("identity") == identity)
    if own_faces.is_empty():
        directory = store.layout.dataset_directory
        raise InputError(f"{directory} has no identity {identity!r}, and never had.")
    names = _list_names(store, {identity})
    photo_hashes = _hash_duplicates(store, col("identity") == identity)
    labeled_rows = _read_manifest_if_intact(store, col("claimed_name").is_in(names))
    is_unrecognized = col("dropped").is_in(UNRECOGNIZED_REASONS).fill_null(False)
    photo_hashes |= set(labeled_rows.filter(is_unrecognized.all().over("source"))["sha256"])
    template = _compute_template(store, identity, set(own_faces["face_id"]))
    if template is None:
        return Selection(photo_hashes, names)

    matches = _match_all_shards(store, template)
    is_match = col("face_id").is_in(matches["face_id"].implode())
    is_assigned = col("identity").is_not_null() | col("duplicate_of").is_not_null()
    assigned_matches = store.face_registry.read_faces(is_match & is_assigned)
    photo_hashes |= set(matches.join(assigned_matches, "face_id", "anti")["sha256"])
    photo_hashes |= _hash_duplicates(store, is_match & ~is_assigned)
    similar_identities = _find_identities(store, is_match, SIMILAR_IDENTITY_FRACTION) - {identity}
    return Selection(photo_hashes, names, template, tuple(sorted(similar_identities)))


def _read_manifest_if_intact(store: ProjectStore, predicate: pl.Expr) -> pl.DataFrame:
    with suppress(FaceAssetsError):
        return store.read_manifest(MANIFEST_COLUMNS, predicate)
    return MANIFEST.create_empty()[MANIFEST_COLUMNS]


def _hash_named_photos(store: ProjectStore, name: str) -> set[str]:
    """Return the past and present hashes of the photos with this `source`."""
    is_named = col("source") == name
    if _is_video(name):
        is_named |= match_member_names(name)
    faces = store.face_registry.read_faces(is_named)
    if faces.is_empty() and _is_archive(name):
        return set()
    photo_hashes = {*faces["sha256"], *_read_manifest_if_intact(store, is_named)["sha256"]}
    files = store.file_index.read_files(is_named)
    return (photo_hashes - {None}) | _hash_files(store.source, files)


def _hash_relative_path(store: ProjectStore, photo: str) -> set[str]:
    """Return the hashes of the photo at this path within a source. Raise if several have one."""
    if Path(photo).is_absolute():
        return set()
    hashes_by_name = {}
    for source_name, source in store.sources.items():
        name = f"{source_name}/{format_source_name(os.fsencode(photo))}"
        photo_hashes = _hash_named_photos(store, name) if len(store.sources) > 1 else set()
        if not photo_hashes and isinstance(source.location, Path):
            photo_hashes = _hash_local_file(source.location / photo)
        if photo_hashes:
            hashes_by_name[name] = photo_hashes
    if len(hashes_by_name) > 1:
        raise InputError(f"Several sources have {photo}: give {' or '.join(hashes_by_name)}.")
    return next(iter(hashes_by_name.values()), set())


def _hash_local_file(path: Path) -> set[str]:
    if not path.is_file() or _is_archive(path.name):
        return set()
    if _is_video(path.name):
        video = open_source(path)
        return _hash_files(video, video.list_files())
    return {hash_file(path)}


def _hash_files(source: Source, listing: pl.DataFrame) -> set[str]:
    """Return the hashes of the present content of those files that still exist."""
    photo_hashes = set()
    for path in listing.filter(col("problem").is_null())["path"]:
        with suppress(OSError, SetupError):
            content = b"" if source.get_declared_photo(path) else source.read_file(path)
            photo_hashes.add(source.hash_content(path, content))
    return photo_hashes


def _is_video(name: str) -> bool:
    return find_container_format(name) is VideoContainer


def _is_archive(name: str) -> bool:
    return find_container_format(name) not in (None, VideoContainer)


def _hash_duplicates(store: ProjectStore, is_selected: pl.Expr) -> set[str]:
    """Return the photo hashes of the selected faces, their originals and their duplicates."""
    original_id = pl.coalesce("duplicate_of", "face_id")
    original_ids = store.face_registry.read_faces(is_selected).select(original_id).to_series()
    return set(store.face_registry.read_faces(original_id.is_in(original_ids.implode()))["sha256"])


def _find_identities(store: ProjectStore, is_selected: pl.Expr, min_fraction: float) -> set[str]:
    """Return the identities of which at least `min_fraction` of the faces are selected."""
    identities = _read_manifest_if_intact(store, is_selected)["identity"].drop_nulls()
    faces = _read_manifest_if_intact(store, col("identity").is_in(identities.implode()))
    return set(faces.filter(is_selected.mean().over("identity") >= min_fraction)["identity"])


def _list_names(store: ProjectStore, identities: set[str]) -> set[str]:
    """Return the identities' names, and the labels that were merged into them."""
    with suppress(DamagedFileError):
        names = read_table(store.layout.dataset_directory / NAMES.file_name)
        return identities | set(names.filter(col("identity").is_in(identities))["name"])
    return identities


def _compute_template(store: ProjectStore, identity: str, face_ids: set[str]) -> FloatArray | None:
    """Return the mean stock embedding of these faces' published crops, if any are left."""
    crops = list(islice(_read_published_crops(store, identity, face_ids), TEMPLATE_CROP_COUNT))
    if not crops:
        return None
    recogniser = load_recogniser(store)

    def embed_crops(batch: list[bytes]) -> FloatArray:
        return recogniser.embed_crops(decode_jpegs(batch))

    batches = map_in_threads(embed_crops, chunked(crops, get_crop_batch_size()))
    return np.concatenate(list(batches)).mean(0)


def _read_published_crops(
    store: ProjectStore, identity: str, face_ids: set[str]
) -> Iterator[bytes]:
    """The identity's directory serves if the manifest is damaged."""
    directory = store.layout.dataset_directory
    crops = set(_read_manifest_if_intact(store, col("identity") == identity)["crop"])
    paths = (directory / FACES_DIRECTORY / identity).glob("*")
    crops.update(path.relative_to(directory).as_posix() for path in paths)
    for crop in sorted(crops, key=lambda crop: Path(crop).name):
        if Path(crop).stem in face_ids:
            with suppress(OSError):
                yield read_published_crop(directory, crop)


def _match_all_shards(store: ProjectStore, template: FloatArray) -> pl.DataFrame:
    pipeline = build_pipeline(store.settings.rounds)
    cache = StageCache(store)
    tables = [MANIFEST.create_empty()["face_id", "sha256"]]
    for directory in sorted(cache.open_output(pipeline.faces).directory.glob("shard_*")):
        with suppress(DamagedFileError):  # the erasure deletes such an output whole
            stage = pipeline.rounds[0].embeddings
            matches = match_stored_faces(cache, stage, directory.name, template[None])
            tables.append(matches["face_id", "sha256"])
    return pl.concat(tables)
