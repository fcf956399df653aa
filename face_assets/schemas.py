"""Every stored table, with its key and its column types, and the reasons for dropping a row."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

import polars as pl
from polars.datatypes import DataTypeClass


class DropReason(StrEnum):
    """Why a row of the manifest is not in the dataset: the values of every `dropped` column."""

    NOT_A_PHOTO = "not_a_photo"
    UNREADABLE = "unreadable"
    TOO_LARGE = "too_large"
    WRONG_SIZE = "wrong_size"
    SKIPPED = "skipped"
    NO_FACE = "no_face"
    BAD_EXPOSURE = "bad_exposure"
    TOO_SMALL = "too_small"
    CUT_OFF = "cut_off"
    BLURRY = "blurry"
    NOT_A_FACE = "not_a_face"
    EXTREME_POSE = "extreme_pose"
    DUPLICATE = "duplicate"
    AMBIGUOUS = "ambiguous"
    LABEL_NOISE = "label_noise"
    NO_DOMINANT_PERSON = "no_dominant_person"
    UNLABELLED = "unlabelled"
    IN_VERIFICATION_SET = "in_verification_set"
    EXCLUDED = "excluded"
    CORRECTED = "corrected"
    FORGOTTEN = "forgotten"


DROP_REASON_DESCRIPTIONS = {
    DropReason.NOT_A_PHOTO: "Not in a supported image format",
    DropReason.UNREADABLE: "Empty, truncated, damaged, not permitted, or deleted during the run",
    DropReason.TOO_LARGE: "Over the limit on pixels, bytes or expansion",
    DropReason.WRONG_SIZE: "Not 112 x 112, among aligned crops",
    DropReason.SKIPPED: "In a trash or cache directory, or among a project's outputs",
    DropReason.NO_FACE: "No face was found",
    DropReason.BAD_EXPOSURE: "Too dark, too bright or too low in contrast",
    DropReason.TOO_SMALL: "Too few pixels",
    DropReason.CUT_OFF: "Partly outside the photo",
    DropReason.BLURRY: "Too little fine detail",
    DropReason.NOT_A_FACE: "The detector's score is too low",
    DropReason.EXTREME_POSE: "Turned past a profile, or far up or down",
    DropReason.DUPLICATE: "A copy of another photo, or a nearby frame of the same video",
    DropReason.AMBIGUOUS: "Neither clearly one identity's person nor clearly a new person",
    DropReason.LABEL_NOISE: "Not the person of its label or cluster",
    DropReason.NO_DOMINANT_PERSON: "No one person dominates its label",
    DropReason.UNLABELLED: "Without a label, and not clearly a labelled person",
    DropReason.IN_VERIFICATION_SET: "The person is in your verification set",
    DropReason.EXCLUDED: "The person is in a source that --exclude names",
    DropReason.CORRECTED: "Dropped in corrections.csv",
    DropReason.FORGOTTEN: "Removed by face-assets forget",
}


@dataclass(frozen=True, eq=False)
class Table:
    """A table's declaration. Tables are joined on `key`, never by row position."""

    name: str
    key: tuple[str, ...]
    columns: Mapping[str, pl.DataType | DataTypeClass]  # a bare pl.Array has the model's length
    optional_columns: tuple[str, ...] = ()  # null where the rows lack them, as older files do

    @property
    def file_name(self) -> str:
        return f"{self.name}.parquet"

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema(self.columns)

    def create_empty(self) -> pl.DataFrame:
        return self.schema.to_frame()

    def conform_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return exactly the declared columns, in the declared order and types."""
        missing = dict.fromkeys(set(self.optional_columns) - set(rows.columns))
        return rows.with_columns(**missing).select(
            pl.col(name) if dtype is pl.Array else pl.col(name).cast(dtype)
            for name, dtype in self.columns.items()
        )


BOX_COLUMNS = ["x1", "y1", "x2", "y2"]
POSE_COLUMNS = ["yaw", "pitch", "roll"]
_BOX = dict.fromkeys(BOX_COLUMNS, pl.Float32)
_POSE = dict.fromkeys(POSE_COLUMNS, pl.Float32)
_FILE_STATE = {
    "path": pl.Binary,  # the locator within the source. A file name need not be UTF-8
    "size": pl.Int64,  # bytes
    "modified": pl.Int64,  # mtime in ns
    "changed": pl.Int64,  # ctime in ns, which an editor cannot set back
}
_PHOTO = {"sha256": pl.String, "width": pl.Int32, "height": pl.Int32}
_ENCODING = {"quantization_step": pl.Float32, "is_grayscale": pl.Boolean}
_DROP = {"dropped": pl.String, "detail": pl.String}
FILE_STATE_COLUMNS = list(_FILE_STATE)
ENCODING_COLUMNS = list(_ENCODING)

# Sources, and the registries in a project's ledgers/. A face key is `build_face_key`'s value.

# `source` is the file's name in the manifest. `problem` says why it cannot be read, if so.
# `label` is the one that the file's format supplies.
FILE_LISTING = Table(
    "listing",
    ("path",),
    {"source": pl.String, **_FILE_STATE, "problem": pl.String, "label": pl.String},
)
FILE_INDEX = Table("shards", ("path",), {**FILE_LISTING.columns, "shard": pl.Int64})
FACE_REGISTRY = Table(
    "faces",
    ("face_id",),
    dict.fromkeys(("face_id", "sha256", "source"), pl.String)
    | _BOX
    | dict.fromkeys(("identity", "duplicate_of"), pl.String),
)
# `face` is a face key.
IDENTITY_REGISTRY = Table("identities", ("face",), {"face": pl.String, "identity": pl.String})
# One file an export. `key` is a face key, `to` the destination, `share` the validation fraction.
EXPORT_REGISTRY = Table(
    "export", ("key",), {"key": pl.String, "split": pl.String, "to": pl.String, "share": pl.Float64}
)

# Steps 1 to 4, one set of files a shard.

PHOTOS = Table(
    "photos", ("path",), {"source": pl.String, **_FILE_STATE, **_PHOTO, **_ENCODING, **_DROP}
)
TILES = Table(
    "tiles",
    ("canvas", "cell"),
    dict.fromkeys(("chunk", "canvas", "cell"), pl.Int32)
    | dict.fromkeys(("photo", "width", "height"), pl.Int32)  # its index in the shard, and its size
    | dict.fromkeys(("left", "top", "right", "bottom", "scale"), pl.Float64),  # of its region
)
FACES = Table(
    "faces",
    ("face_id",),
    {
        "face_id": pl.String,
        "source": pl.String,
        **_PHOTO,
        **_ENCODING,
        **_BOX,
        "landmarks": pl.Array(pl.Float32, (5, 2)),
        "detector_score": pl.Float32,
        "suffix": pl.String,  # of the crop's file
        "crop_hash": pl.Binary,
    },
)
FILES_WITHOUT_FACES = Table("faceless", ("source",), {"source": pl.String, **_PHOTO, **_DROP})
# `jpeg` is the encoded crop. An aligned input that is no sRGB JPEG is stored as PNG.
CROPS = Table("crops", ("face_id",), {"face_id": pl.String, "jpeg": pl.Binary})
QUALITY = Table(
    "quality",
    ("face_id",),
    {"face_id": pl.String, "dropped": pl.String, "quality": pl.Float32, **_POSE}
    | dict.fromkeys(("contrast", "visible", "sharpness"), pl.Float32),
)
# Users read `vector`, the embedding of the stored crop.
_EMBEDDING = {"face_id": pl.String, "crop_hash": pl.Binary, "vector": pl.Array}
EMBEDDINGS = Table(
    "embeddings",
    ("face_id",),
    # `norm` is the length of the stock model's embedding, which predicts recognition errors.
    _EMBEDDING | dict.fromkeys(("quality", "yaw", "norm"), pl.Float32),
)
MIRRORED_EMBEDDINGS = Table("mirrored", ("face_id",), _EMBEDDING)

# Steps 5 to 8.

# `leader_id` is the face that opened the cluster.
SHARD_CLUSTERS = Table(
    "clusters",
    ("face_id",),
    {
        "face_id": pl.String,
        "cluster": pl.Int64,
        "leader_id": pl.String,
        "is_suspected_duplicate": pl.Boolean,
    },
)
# The result of merge, prune and AMC. It is stored as one file a shard.
ASSIGNMENTS = Table(
    "assignments",
    ("face_id",),
    {
        "face_id": pl.String,
        "cluster": pl.Int64,
        "confidence": pl.Float32,
        "duplicate_of": pl.String,
        "cleaner_score": pl.Float32,
        "dropped": pl.String,
    },
)
# One pass of merge or prune: each cluster's size and one of its faces, and its top N.
PASS_CLUSTERS = Table(
    "clusters", ("cluster",), {"cluster": pl.Int64, "face_count": pl.Int64, "face_id": pl.String}
)
PASS_CANDIDATES = Table(
    "candidates",
    ("cluster", "candidate"),
    dict.fromkeys(("cluster", "candidate"), pl.Int64)
    | dict.fromkeys(("distance", "threshold", "log_odds"), pl.Float32)
    | {"is_applied": pl.Boolean},  # whether the pass merged or deleted `cluster` for it
)
# The resolved label of each file that has one.
FILE_LABELS = Table(
    "file_labels", ("source",), dict.fromkeys(("source", "shard", "claimed_name"), pl.String)
)
# What AMC decided for each label. `name` is the label, and `identity` the label that it joined.
LABEL_ASSIGNMENTS = Table(
    "labels",
    ("name",),
    {"name": pl.String, "cluster": pl.Int64, "identity": pl.String, "status": pl.String}
    # Another identity that is in many of the label's photos, and the fraction of those photos.
    | {"other_cluster": pl.Int64, "other_fraction": pl.Float32},
)
# Every face that existed at training time. `face` is a face key; `learned`, whether it was used.
TRAINING_FACES = Table("faces", ("face",), {"face": pl.String, "learned": pl.Boolean})
VERIFICATION_PAIRS = Table(
    "pairs",
    ("first_image", "second_image"),
    {"first_image": pl.Int64, "second_image": pl.Int64, "is_same_person": pl.Boolean},
)

# Published tables. docs/project.md describes their columns.

MANIFEST = Table(
    "manifest",
    ("source", "face_id"),
    {
        "source": pl.String,
        "face_id": pl.String,
        **_BOX,
        **dict.fromkeys(("identity", "dropped", "duplicate_of", "detail", "crop"), pl.String),
        "landmarks": pl.List(pl.List(pl.Float32)),
        **_POSE,
        **dict.fromkeys(("detector_score", "quality", "confidence"), pl.Float32),
        "claimed_name": pl.String,
        "cleaner_score": pl.Float32,
        "photo_width": pl.Int32,
        "photo_height": pl.Int32,
        "sha256": pl.String,
        "shard": pl.String,
        "source_name": pl.String,
        "timestamp": pl.Float64,
    },
    optional_columns=("source_name", "timestamp"),
)
NAMES = Table(
    "names",
    ("name",),
    dict.fromkeys(("name", "identity", "status", "other_identity"), pl.String)
    | {"other_fraction": pl.Float32},
)
# The rows of a label file that name no file.
UNMATCHED_LABELS = Table(
    "unmatched_labels", ("line",), {"line": pl.Int64, "path": pl.String, "label": pl.String}
)
# Each face that `exclude` removed, and the evidence for its cluster.
EXCLUSIONS = Table(
    "exclusions",
    ("face_id",),
    dict.fromkeys(("face_id", "source", "excluded_source"), pl.String)
    | dict.fromkeys(("cluster", "face_count", "excluded_face_count"), pl.Int64)
    | dict.fromkeys(("similarity", "threshold"), pl.Float32),
)
CLUSTER_LABELS = Table(
    "labels",
    ("row",),
    {
        "row": pl.Int64,
        "identity": pl.Int64,
        "confidence": pl.Float32,
        "duplicate_of": pl.Int64,
        "dropped": pl.String,
    },
)
EXPORT_CLASSES = Table(
    "classes",
    ("split", "class"),
    {"split": pl.String, "class": pl.UInt32, "identity": pl.String, "faces": pl.UInt32},
)
EXPORT_FACES = Table(
    "faces",
    ("face_id",),
    {"face_id": pl.String, "split": pl.String, "class": pl.UInt32}
    | dict.fromkeys(("source", "sha256"), pl.String),
)

# Keys that are derived from columns.

FACE_KEY_HASH_DIGITS = 20


def parse_face_number() -> pl.Expr:
    """Return the face's number within its photo, which ends its `face_id`."""
    return pl.col("face_id").str.split("_").list.last().cast(pl.Int64).alias("number")


def build_face_key() -> pl.Expr:
    """Return a key from the photo's `sha256`. Unlike `face_id`, it survives a renamed photo."""
    return pl.format("{}_{}", pl.col("sha256").str.head(FACE_KEY_HASH_DIGITS), parse_face_number())


def hash_face_key() -> pl.Expr:
    """Return the face key in 8 bytes, for joins in memory. It may differ between releases."""
    return build_face_key().hash()


def match_face_keys(column: str, photo_hashes: list[str]) -> pl.Expr:
    """Return whether the face keys in `column` belong to one of these photos."""
    prefixes = [photo_hash[:FACE_KEY_HASH_DIGITS] for photo_hash in photo_hashes]
    return pl.col(column).str.head(FACE_KEY_HASH_DIGITS).is_in(prefixes)


def parse_timestamp() -> pl.Expr:
    """Return the seconds into its video of each `source` that is a frame, and else null."""
    return pl.col("source").str.extract(r"#t=(\d+\.\d{3})$").cast(pl.Float64).alias("timestamp")


def parse_label() -> pl.Expr:
    """Return the top-level directory of each `source`, or null for a file that is in none."""
    return pl.col("source").str.extract(r"^([^/]+)/").alias("claimed_name")
