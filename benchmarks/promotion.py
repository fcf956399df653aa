"""How safe promotion is: retrain on half of a task's people, and test on people left out.

usage: promotion.py TASK PROJECT [OTHER_TASK OTHER_PROJECT ...]

It reads the first round's stored embeddings and clusters of cleaned projects, and repeats the
default retraining on seeded halves of TASK's people. Each other task is another population.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from tasks import read_truth

from face_assets.clustering.embedding_dataset import create_in_memory_dataset
from face_assets.config import TrainingSettings
from face_assets.execution.cache import StageCache
from face_assets.pipeline import build_pipeline
from face_assets.storage.project_store import ProjectStore
from face_assets.training.onnx_transforms import apply_mixing_layer
from face_assets.training.promotion import decide_promotion_on_held_out_faces
from face_assets.training.training_set import build_training_set
from face_assets.training.training_split import assign_training_splits
from face_assets.training.verification_metrics import compute_true_accept_rates
from face_assets.utils.arrays import l2_normalize
from face_assets.utils.hashing import hash_value

SPLIT_COUNT = 20
MAX_TEST_FACES = 2000
FALSE_ACCEPT_RATES = np.array([1e-4, 1e-3])  # the mean of the two TARs is reported
NOISE_STD = 0.01  # of each value of an embedding, for a model that is no better


def load_faces(task_directory, project_directory):
    """Return each photo's first face, with its `person`, `cluster` and `vector`."""
    cache = StageCache(ProjectStore(project_directory))
    pipeline = build_pipeline(1)
    embedded = cache.open_output(pipeline.rounds[0].embeddings).all_faces
    faces = embedded.join_table(cache.open_output(pipeline.rounds[0].labels).read_assignments())
    faces = faces.with_columns(vector=pl.Series(embedded.dataset.load_embeddings()))
    faces = faces.join(cache.open_output(pipeline.faces).read_columns("source"), "face_id")
    faces = faces.filter(pl.col("face_id").str.ends_with("_0"), pl.col("duplicate_of").is_null())
    return faces.join(read_truth(task_directory), "source").sort("person", "face_id")


def measure_gain(layer, faces):
    """Return the change in TAR on all pairs of `faces`."""
    faces = faces.filter(pl.int_range(pl.len()).over("person") < 24).head(MAX_TEST_FACES)
    people = faces["person"].rank("dense").to_numpy()
    is_genuine = np.triu(people[:, None] == people, 1)
    is_impostor = people[:, None] < people

    def measure_tar(embeddings):
        cosines = embeddings @ embeddings.T
        genuine_cosines, impostor_cosines = cosines[is_genuine], cosines[is_impostor]
        return compute_true_accept_rates(genuine_cosines, impostor_cosines, FALSE_ACCEPT_RATES)

    stock = faces["vector"].to_numpy()
    return (measure_tar(apply_mixing_layer(layer, stock)) - measure_tar(stock)).mean()


def run_split(faces, other_populations, seed):
    people = faces["person"].unique().sort().sample(fraction=0.5, seed=seed)
    is_seen = pl.col("person").is_in(people.implode())
    seen_faces = faces.filter(is_seen)
    face_keys = [hash_value([seed, face_id]) for face_id in seen_faces["face_id"]]
    seen_faces = assign_training_splits(
        seen_faces.with_columns(face=pl.Series(face_keys)),
        TrainingSettings(),
        "embedding",
        hold_out=True,
        learned_face_keys=pl.Series(dtype=pl.String),
    )
    dataset = create_in_memory_dataset(seen_faces["vector"].to_numpy())
    layer = build_training_set(seen_faces, dataset, "embedding").fit_initial_mixing_layer()
    held_out = seen_faces.filter("is_held_out")["vector"].to_numpy()
    noise = np.random.default_rng(seed).normal(0, NOISE_STD, (2, *held_out.shape))
    equal_models = [l2_normalize(held_out + model_noise).astype("f4") for model_noise in noise]

    def is_promoted(baseline, candidate):
        return decide_promotion_on_held_out_faces(baseline, candidate, 0.05).is_improved

    return {
        "is_promoted": is_promoted(held_out, apply_mixing_layer(layer, held_out)),
        "is_equal_model_promoted": is_promoted(*equal_models),
        "unseen people": measure_gain(layer, faces.filter(~is_seen)),
        **{name: measure_gain(layer, other) for name, other in other_populations.items()},
    }


def run_benchmark(faces, other_populations):
    splits = pl.DataFrame(
        [run_split(faces, other_populations, seed) for seed in range(SPLIT_COUNT)]
    )
    print(f"Promoted: {splits['is_promoted'].sum()} of {SPLIT_COUNT}")
    print(f"An equal model: {splits['is_equal_model_promoted'].sum()} of {SPLIT_COUNT}")
    for name in ("unseen people", *other_populations):
        for title, rows in (("all", splits), ("promoted", splits.filter("is_promoted"))):
            if len(gains := rows[name]):
                print(f"{name}, {title}: mean gain {gains.mean():+.3f}, least {gains.min():+.3f}")


if __name__ == "__main__":
    paths = list(map(Path, sys.argv[1:]))
    tasks = {
        task.name: load_faces(task, project)
        for task, project in zip(paths[::2], paths[1::2], strict=True)
    }
    run_benchmark(tasks.pop(paths[0].name), tasks)
