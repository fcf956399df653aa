"""Equal names in different sources or parent directories: one label, or different people.

A group is the files with one `name` in one `namespace`, which is a source or a directory in it.
"""

from collections.abc import Callable

import polars as pl
from polars import col

from face_assets.clustering.embedding_dataset import EmbeddingDataset
from face_assets.clustering.person_matching import build_templates, verify_pairs
from face_assets.label_cleaning.label_names import format_labels
from face_assets.storage.forgotten_registry import hash_name

GROUP_KEY = ["namespace", "name"]
MIN_CONTRADICTING_FACES = 2  # within one source, a single odd face is more likely label noise
MIN_SHARED_NAME_FRACTION = 0.5  # below it, a namespace has its own scheme, such as numbers from 0


def label_groups(
    groups: pl.DataFrame,
    faces: pl.DataFrame,
    centered_embeddings: EmbeddingDataset,
    distinct_group_hashes: set[str],
    is_forgotten: Callable[[str], bool],
) -> pl.DataFrame:
    """Add each group's label as `claimed_name`, and a `group_hash` if its name is ambiguous.

    Equal names share a label, unless their faces differ: that gives `<name>@<namespace>`. A
    forgotten person has no faces left to compare, so each new group of that name is theirs.

    Args:
        groups: GROUP_KEY, `source_index`, and whether the name `is_directory`.
        faces: GROUP_KEY, which may be null, and `cluster`, in the order of `centered_embeddings`.
        distinct_group_hashes: Each `group_hash` of earlier runs, whose label must not change.
    """
    hashes = [hash_name("/".join(key)) for key in groups[GROUP_KEY].rows()]
    groups = groups.with_columns(group_hash=pl.Series(hashes, dtype=pl.String))
    was_distinct = col("group_hash").is_in(distinct_group_hashes)
    contested = groups.filter(~was_distinct).filter(col("name").is_duplicated())
    is_name_forgotten = [
        is_forgotten(*format_labels([(name, "", is_directory)]))
        for name, is_directory in contested["name", "is_directory"].rows()
    ]
    contested = contested.filter(~pl.Series(is_name_forgotten, dtype=pl.Boolean))
    distinct_hashes = _find_distinct_groups(contested, faces, centered_embeddings)["group_hash"]
    is_distinct = was_distinct | col("group_hash").is_in(distinct_hashes.implode())
    groups = groups.with_columns(
        pl.when(is_distinct).then("group_hash"),
        qualifier=pl.when(is_distinct).then("namespace").otherwise(pl.lit("")),
    )

    key = ["name", "qualifier"]
    names = groups.sort("source_index", "qualifier", *GROUP_KEY).filter(
        pl.struct(key).is_first_distinct()
    )
    labels = pl.Series(format_labels(names[*key, "is_directory"].rows()), dtype=pl.String)
    return groups.join(names.select(*key, claimed_name=labels), key)


def _find_distinct_groups(
    groups: pl.DataFrame, faces: pl.DataFrame, centered_embeddings: EmbeddingDataset
) -> pl.DataFrame:
    """Return the groups that show someone else than the holder of their name.

    The holder is the largest group of the earliest source.
    """
    members = _select_dominant_faces(faces.with_row_index("row"), groups)
    if members.is_empty():
        return groups.clear()
    is_member = pl.int_range(len(faces), eager=True).is_in(members["row"].implode()).to_numpy()
    templates = build_templates(
        centered_embeddings.select_faces(is_member), members["template"].to_numpy()
    )
    sizes = members.group_by(*GROUP_KEY, "template").len("size")
    groups = groups.join(sizes, GROUP_KEY, "left").sort(
        "source_index", "size", "namespace", descending=[False, True, False], nulls_last=True
    )
    holders = groups.unique("name", keep="first")
    pairs = groups.join(holders, GROUP_KEY, "anti").join(holders, "name", suffix="_holder")

    is_other_source = col("source_index") != col("source_index_holder")
    compared = pairs.drop_nulls(["template", "template_holder"]).filter(
        is_other_source | (col("size") >= MIN_CONTRADICTING_FACES)
    )
    template_rows = compared["template"].to_numpy(), compared["template_holder"].to_numpy()
    compared = compared.select(*GROUP_KEY, is_same=verify_pairs(templates, *template_rows))
    has_own_scheme = col("is_same").mean().over("namespace") < MIN_SHARED_NAME_FRACTION
    pairs = pairs.join(compared, GROUP_KEY, "left")
    return pairs.filter(~col("is_same") | has_own_scheme)


def _select_dominant_faces(faces: pl.DataFrame, groups: pl.DataFrame) -> pl.DataFrame:
    """Return the faces of each group's largest cluster, with the group's index in `template`."""
    faces = faces.join(groups, GROUP_KEY, "semi").drop_nulls("cluster")
    dominant_faces = faces.filter(col("cluster") == col("cluster").mode().min().over(GROUP_KEY))
    template_index = pl.struct(GROUP_KEY).rank("dense").cast(pl.Int64) - 1
    return dominant_faces.with_columns(template=template_index).sort("row")
