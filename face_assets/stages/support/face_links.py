"""Linking the faces that record one moment: a video's tracks, and a photo's RAW file or clip."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import polars as pl
from polars import col

from face_assets.clustering import tracks
from face_assets.clustering.impostors import ImpostorStatistics
from face_assets.execution.output import StageOutput
from face_assets.execution.stage import ProjectInput
from face_assets.extraction.decoding.camera_raw import RAW_SUFFIXES
from face_assets.schemas import BOX_COLUMNS, EMBEDDINGS, FACES, parse_timestamp
from face_assets.sources.video.container import FrameAddress, is_frame_locator
from face_assets.stages.support.embedding_output import EmbeddingOutput
from face_assets.storage.project_store import ProjectStore
from face_assets.utils.arrays import FloatArray, IntArray

MAX_LIVE_PHOTO_SECONDS = 6  # phones record about 3
CACHED_SHARD_COUNT = 4

_FILE_NAME = col("source").str.replace(r"#t=[\d.]+$", "")
_STEM = _FILE_NAME.str.replace(r"\.[^./]*$", "").alias("stem")
_IS_RAW = col("source").str.contains(rf"(?i)\.({'|'.join(RAW_SUFFIXES)})$")


def _list_video_frames(store: ProjectStore, _shard: str) -> pl.DataFrame:
    """Return each frame's `source`, `video`, `seconds`, `shot`, and index in its video."""
    files = store.file_index.files.select("source", "path", seconds=parse_timestamp()).drop_nulls()
    files = files.filter(pl.Series(map(is_frame_locator, files["path"]), dtype=pl.Boolean))
    shots = pl.Series(
        (FrameAddress.parse_locator(path).shot for path in files["path"]), dtype=pl.Int64
    )
    return files.select("source", "seconds", video=_FILE_NAME, shot=shots).with_columns(
        frame_index=col("seconds").rank("dense").over("video").cast(pl.Int64),
        is_short=col("seconds").max().over("video") < MAX_LIVE_PHOTO_SECONDS,
    )


# It needs no fingerprint: each frame's hash covers its whole video.
VIDEO_FRAMES = ProjectInput(_list_video_frames)


def link_faces(
    video_frames: pl.DataFrame,
    faces: StageOutput,
    embeddings: EmbeddingOutput,
    impostors: ImpostorStatistics,
) -> tracks.FaceLinks | None:
    """Return None without video frames or RAW files. Rows count the embeddings of all shards."""
    is_linked = parse_timestamp().is_not_null() | _IS_RAW
    sources = (faces.read_table(FACES, shard, ["source"]) for shard in embeddings.shards)
    if not any(table.select(is_linked.any()).item() for table in sources):
        return None  # the usual case, without the cost of the joins
    linked_faces, face_count = _read_faces(faces, embeddings, is_linked)
    linked_faces = linked_faces.join(video_frames, "source", "left")
    if linked_faces.is_empty():
        return None
    stems = linked_faces.filter(_IS_RAW | col("is_short"))["stem"].unique()
    is_still = ~is_linked & col("stem").is_in(stems.implode())
    still_faces, _ = _read_faces(faces, embeddings, is_still)
    still_faces = still_faces.sort("stem", "row")
    read_shard = lru_cache(CACHED_SHARD_COUNT)(embeddings.read_embeddings)

    def load_embeddings(rows: pl.DataFrame) -> FloatArray:
        vectors = [read_shard(shard)[index] for shard, index in rows["shard", "shard_row"].rows()]
        return impostors.center_embeddings(np.stack(vectors))

    links = tracks.FaceLinks(np.arange(face_count), np.full(face_count, -1))
    for shot in _split_into_shots(linked_faces):
        rows = shot["row"].to_numpy()
        shot_embeddings = load_embeddings(shot)
        track_rows: IntArray = np.arange(len(shot))
        is_video = shot["video"][0] is not None
        if is_video:
            shot_faces = tracks.ShotFaces(
                shot["frame_index"].to_numpy(),
                shot["seconds"].to_numpy(),
                shot[BOX_COLUMNS].to_numpy(),
                shot["quality"].to_numpy(),
                shot_embeddings,
            )
            track_rows = tracks.link_tracks(shot_faces, impostors.cosine_std)
            links.track_rows[rows] = rows[track_rows]
            links.original_rows[rows] = rows[tracks.select_track_faces(shot_faces, track_rows)]
        stills = _select_stem(still_faces, shot["stem"][0])
        if len(stills) and (shot["is_short"][0] or not is_video):
            min_cosine = tracks.MIN_CLIP_COSINE if is_video else tracks.MIN_RAW_COSINE
            matches = tracks.match_still_faces(
                shot_embeddings, track_rows, load_embeddings(stills), min_cosine
            )
            links.original_rows[rows[matches >= 0]] = stills["row"].gather(matches[matches >= 0])
    return links


def _read_faces(
    faces: StageOutput, embeddings: EmbeddingOutput, predicate: pl.Expr
) -> tuple[pl.DataFrame, int]:
    """Return the usable faces that satisfy `predicate`, and the count of all usable faces."""
    tables = []
    face_count = 0
    for shard in embeddings.shards:
        usable_faces = embeddings.read_table(EMBEDDINGS, shard, ["face_id", "quality"])
        detections = faces.read_table(FACES, shard, ["face_id", "source", *BOX_COLUMNS])
        shard_faces = (
            usable_faces.with_row_index("shard_row")
            .join(detections, "face_id")
            .with_columns(_STEM, shard=pl.lit(shard), row=col("shard_row").cast(int) + face_count)
        )
        tables.append(shard_faces.filter(predicate).drop("face_id"))
        face_count += len(usable_faces)
    return pl.concat(tables), face_count


def _split_into_shots(faces: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield the faces of each shot by frame, and those of each RAW file, in about shard order."""
    shot_key = (pl.coalesce("video", "source"), col("shot"))
    faces = faces.with_columns(first_row=col("row").min().over(shot_key))
    for _, shot in faces.sort("first_row", "frame_index", "row").group_by(
        "first_row", maintain_order=True
    ):
        yield shot


def _select_stem(sorted_faces: pl.DataFrame, stem: str) -> pl.DataFrame:
    stems = sorted_faces["stem"]
    return sorted_faces[stems.search_sorted(stem, "left") : stems.search_sorted(stem, "right")]
