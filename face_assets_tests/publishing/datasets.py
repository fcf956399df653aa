"""Small synthetic datasets, published without models."""

import io

import polars as pl
from PIL import Image

from face_assets.publishing.corrections.corrector import CorrectedClusters
from face_assets.publishing.file_inventory import write_contents_list
from face_assets.publishing.identity_assignment import assign_identities, join_face_tables
from face_assets.publishing.manifest import ShardTables, write_faces
from face_assets.publishing.report.writer import write_report
from face_assets.publishing.run_record import RoundSummary, RunRecord, write_run_record
from face_assets.schemas import (
    ASSIGNMENTS,
    FACES,
    FILES_WITHOUT_FACES,
    LABEL_ASSIGNMENTS,
    QUALITY,
    parse_label,
)
from face_assets.utils.hashing import hash_value

RUN_RECORD = RunRecord(
    settings={"photos": "photos"},
    models={"detector": "detector digest", "recogniser": "recogniser digest"},
    rounds=[RoundSummary(number=1, face_count=9, cluster_count=3, training_note="")],
    changes=None,
    correction_count=0,
    ineffective_corrections=[],
)


def build_face_id(source):
    return f"{hash_value(source)[:20]}_0"


def build_table(table, rows):
    """Columns that `rows` omits are null."""
    return pl.DataFrame(rows, table.schema)


def build_shard(**face_counts):
    """Return a shard, its assignments and its labels. Each label is one cluster."""
    rows = []
    for cluster, (label, face_count) in enumerate(face_counts.items()):
        for number in range(face_count):
            source = f"{label}/{number}.jpg"
            row = {"source": source, "face_id": build_face_id(source), "sha256": hash_value(source)}
            row |= {"x1": -5, "y1": 10, "x2": 90, "y2": 130, "width": 100, "height": 120}
            row |= {"landmarks": [[0.0, 0.0]] * 5, "suffix": "jpg", "yaw": number}
            rows.append(row | {"cluster": cluster, "confidence": 1 / (number + 1)})
    files = build_table(FILES_WITHOUT_FACES, [{"source": "notes.txt", "dropped": "not_a_photo"}])
    faces = build_table(FACES, rows)
    file_labels = faces.select("source", parse_label())
    shard = ShardTables(
        "shard_00000", faces, files, build_table(QUALITY, rows), file_labels, ["photos"]
    )
    labels = [
        {"name": label, "cluster": cluster, "identity": label, "status": "kept"}
        for cluster, label in enumerate(face_counts)
    ]
    return shard, build_table(ASSIGNMENTS, rows), build_table(LABEL_ASSIGNMENTS, labels)


def build_faces(**face_counts):
    shard, assignments, _ = build_shard(**face_counts)
    return join_face_tables(shard.name, shard.faces, shard.quality, assignments)


def encode_crop():
    file = io.BytesIO()
    Image.new("RGB", (112, 112), "gray").save(file, "JPEG")
    return file.getvalue()


def read_crops(faces):
    return [faces.select("face_id", jpeg=pl.lit(encode_crop()))]


def publish_dataset(directory, previous_directory=None, **face_counts):
    """Write a labelled dataset, and return its manifest."""
    shard, _, labels = build_shard(**face_counts)
    assignment = assign_identities(CorrectedClusters(build_faces(**face_counts)), labels, None)
    directory.mkdir(exist_ok=True)
    previous_directory = previous_directory or directory / "missing"
    write_faces(directory, previous_directory, [shard], assignment.faces, read_crops)
    labels.drop("cluster").write_parquet(directory / "names.parquet")
    manifest = pl.read_parquet(directory / "manifest.parquet")
    write_run_record(directory, RUN_RECORD)
    write_report(directory, manifest.lazy(), RUN_RECORD, read_crops)
    write_contents_list(directory)
    return manifest
