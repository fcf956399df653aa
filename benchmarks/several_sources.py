"""Measure merging and exclusion on two overlapping halves of a labeled set.

A third of the people go to each half, and a third to both, with different photos in each. The
halves number their people independently, so an equal name is almost always another person.

    python benchmarks/several_sources.py PEOPLE WORK_DIRECTORY --models DIR
"""

import argparse
import random
from pathlib import Path

import polars as pl
from polars import col

import face_assets

HALVES = ("first", "second")


def link_halves(people_directory, output_directory, seed):
    """Write both halves as symbolic links, and return each `source` with its `person`."""
    rng = random.Random(seed)
    rows = []
    person_directories = sorted(people_directory.absolute().iterdir())
    rng.shuffle(person_directories)
    label_counts = dict.fromkeys(HALVES, 0)
    for person_directory in person_directories:
        photos = sorted(person_directory.iterdir())
        rng.shuffle(photos)
        halves = rng.sample(HALVES, rng.choice((1, 1, 2)))[: len(photos)]
        for offset, half in enumerate(halves):
            label_counts[half] += 1
            directory = output_directory / half / str(label_counts[half])
            directory.mkdir(parents=True, exist_ok=True)
            for index, photo in enumerate(photos[offset :: len(halves)]):
                path = directory / f"{index}{photo.suffix}"
                path.unlink(missing_ok=True)
                path.symlink_to(photo)
                rows.append(
                    (path.relative_to(output_directory).as_posix(), half, person_directory.name)
                )
    truth = pl.DataFrame(rows, ["source", "half", "person"], orient="row")
    return truth.with_columns(
        is_shared=col("half").n_unique().over("person") == 2, photo_count=pl.len().over("person")
    )


def read_central_faces(project, truth):
    """Return each photo's most central face. A duplicate has its original's outcome."""
    faces = project.read_manifest().drop_nulls("face_id")
    if faces["source_name"].n_unique() == 1:
        faces = faces.with_columns(source=col("source_name") + "/" + col("source"))
    outcomes = faces.select("identity", "dropped", original_id="face_id")
    offset = (col("x1") + col("x2") - col("photo_width")) ** 2 + (
        col("y1") + col("y2") - col("photo_height")
    ) ** 2
    central_faces = faces.sort(offset).unique("source", keep="first")
    central_faces = central_faces.select(
        "source", original_id=pl.coalesce("duplicate_of", "face_id")
    )
    return central_faces.join(outcomes, "original_id").join(truth, "source")


def format_rate(is_counted):
    return f"{is_counted.sum()}/{len(is_counted)} ({is_counted.mean():.1%})"


def score_exclusion(faces):
    people = faces.group_by("person", "is_shared", "photo_count").agg(
        kept_count=col("identity").count(), excluded_count=(col("dropped") == "excluded").sum()
    )
    people = people.with_columns(
        is_gone=col("kept_count") == 0, is_mostly_excluded=col("excluded_count") > col("kept_count")
    ).with_columns(is_mostly_gone=col("is_gone") | col("is_mostly_excluded"))
    shared = people.filter("is_shared")
    return {
        "excluded people without a kept face": format_rate(shared["is_gone"]),
        "... with 4 photos or more": format_rate(shared.filter(col("photo_count") >= 4)["is_gone"]),
        "excluded people with most faces removed": format_rate(shared["is_mostly_gone"]),
        "others lost": format_rate(people.filter(~col("is_shared"))["is_mostly_excluded"]),
    }


def score_merge(faces):
    key = ["person", "half", "photo_count"]
    groups = faces.drop_nulls("identity").group_by(key).agg(col("identity").mode().min())
    people = groups.group_by("person", "photo_count").agg(
        half_count=pl.len(), is_split=col("identity").n_unique() > 1
    )
    shared = people.filter(half_count=2)
    identities = groups.group_by("identity").agg(is_mixed=col("person").n_unique() > 1)
    return {
        "shared people left twice": format_rate(shared["is_split"]),
        "... with 4 photos or more": format_rate(
            shared.filter(col("photo_count") >= 4)["is_split"]
        ),
        "identities of several people": format_rate(identities["is_mixed"]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("people", type=Path, help="a directory of photos for each person")
    parser.add_argument("directory", type=Path, help="for the halves and the project")
    parser.add_argument("--models", required=True)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    truth = link_halves(arguments.people, arguments.directory, arguments.seed)
    first, second = (arguments.directory / half for half in HALVES)
    runs = [  # in one project, which reuses the detections
        (score_exclusion, [first], [second], "folders"),
        (score_exclusion, [first], [second], "none"),
        (score_merge, [first, second], [], "none"),
        (score_merge, [first, second], [], "folders"),
    ]
    for score_faces, sources, excluded_sources, labels in runs:
        project = face_assets.clean_photos(
            sources,
            arguments.directory / "project",
            models=arguments.models,
            labels=labels,
            exclude=excluded_sources,
            allow_removal=True,
        )
        print(f"labels={labels}", score_faces(read_central_faces(project, truth)), flush=True)


if __name__ == "__main__":
    main()
