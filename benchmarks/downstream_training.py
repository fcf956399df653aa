"""Whether cleaned labels train a better model: one training config on several labelings of a task.

usage: downstream_training.py TASK OTHER_TASK BUNDLE embedding|blocks MANIFEST LABELS.parquet...

Each labeling has the columns `source` and `identity`. The first is a manifest, which also gives the
yaw. The recogniser is fine-tuned on each at that depth, with three seeds, and tested on the people
of OTHER_TASK who are not in TASK.
"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from held_out_verification import FALSE_ACCEPT_RATE, compute_all_pairs_tar, extract_task_crops
from tasks import read_truth

from face_assets.clustering.clusters import summarize_clusters
from face_assets.clustering.embedding_dataset import create_in_memory_dataset
from face_assets.extraction.embedding import Recogniser
from face_assets.models.backends.torch_backend import TorchBackend
from face_assets.models.bundles import open_bundle
from face_assets.models.devices import get_crop_batch_size, uses_cpu_bf16
from face_assets.training import onnx_transforms
from face_assets.training.trainer import Trainer
from face_assets.training.training_config import get_default_config
from face_assets.training.whitening import fit_whitening_layer
from face_assets.utils.arrays import l2_normalize, split_into_slices
from face_assets.utils.threads import map_in_threads

SEED_COUNT = 3
MAX_TEST_PHOTOS_PER_PERSON = 20


class StockOutputs(NamedTuple):
    embeddings: np.ndarray
    frozen_outputs: np.ndarray  # the input of the layers that are trained


def compute_stock_outputs(task_directory, sources, bundle, depth):
    activation_name = None
    if depth == "blocks":
        graph = bundle.recogniser.load_model().graph
        activation_name = onnx_transforms.find_cut_tensor(graph, depth)
    recogniser = Recogniser(bundle.recogniser, activation_name=activation_name)
    crops = extract_task_crops(task_directory, sources, bundle)
    batches = (crops[rows] for rows in split_into_slices(len(crops), get_crop_batch_size()))
    batch_outputs = map_in_threads(recogniser.compute_outputs, batches)
    outputs = [np.concatenate(parts) for parts in zip(*batch_outputs, strict=True)]
    outputs[0] = l2_normalize(outputs[0])
    return StockOutputs(outputs[0], outputs[-1])


def read_source_column(path, column):
    """Return the column's first value that is not null, for each `source`."""
    table = pl.read_parquet(path, columns=["source", column])
    return table.drop_nulls().unique("source", keep="first")


def fine_tune_layers(bundle, stock_outputs, faces, depth, seed):
    """Return the trained subgraph. `faces` has `identity`, `yaw` and its `row` in the outputs."""
    rows = faces["row"].to_numpy()
    class_indices = faces["identity"].rank("dense").to_numpy().astype(int) - 1
    embeddings = stock_outputs.embeddings[rows]
    model = onnx_transforms.append_mixing_layer(bundle.recogniser.load_model(), embeddings.shape[1])
    subgraph = onnx_transforms.extract_trainable_subgraph(model, depth)
    whitening_layer = fit_whitening_layer(embeddings, class_indices, faces["yaw"].to_numpy())
    onnx_transforms.set_mixing_layer(subgraph, whitening_layer)
    whitened_embeddings = onnx_transforms.apply_mixing_layer(whitening_layer, embeddings)
    classes = summarize_clusters(create_in_memory_dataset(whitened_embeddings), class_indices)

    def read_inputs(face_indices, _rng):
        return stock_outputs.frozen_outputs[rows[face_indices]]

    use_cpu_bf16 = depth == "blocks" and uses_cpu_bf16("auto")
    config = replace(get_default_config(depth), seed=seed, use_cpu_bf16=use_cpu_bf16)
    result = Trainer(subgraph, classes.centroids, config).train_network(read_inputs, class_indices)
    onnx_transforms.set_weights(subgraph, result.weights)
    return subgraph


def run_benchmark(depth, task_directory, other_task_directory, bundle_directory, *labeling_paths):
    bundle = open_bundle(bundle_directory)
    truth = read_truth(task_directory).with_row_index("row")
    yaws = read_source_column(labeling_paths[0], "yaw")
    photos = truth.join(yaws, "source", "left").with_columns(pl.col("yaw").fill_null(0))
    test_photos = (
        read_truth(other_task_directory)
        .join(truth, "person", "anti", maintain_order="left")
        .filter(pl.len().over("person") > 1)
        .group_by("person", maintain_order=True)
        .head(MAX_TEST_PHOTOS_PER_PERSON)
    )
    test_people = test_photos["person"]
    training_outputs = compute_stock_outputs(task_directory, truth["source"], bundle, depth)
    test_outputs = compute_stock_outputs(other_task_directory, test_photos["source"], bundle, depth)
    test_size = f"{len(test_photos)} photos of {test_people.n_unique()} people"
    print(f"TAR at FAR {FALSE_ACCEPT_RATE:g} on {test_size}")
    print(f"stock: {compute_all_pairs_tar(test_outputs.embeddings, test_people):.4f}")

    for path in labeling_paths:
        faces = photos.join(read_source_column(path, "identity"), "source").sort("row")
        rates = []
        for seed in range(SEED_COUNT):
            subgraph = fine_tune_layers(bundle, training_outputs, faces, depth, seed)
            test_embeddings = TorchBackend(subgraph).run_graph(test_outputs.frozen_outputs)[0]
            rates.append(compute_all_pairs_tar(test_embeddings, test_people))
        mean_and_std = f"{np.mean(rates):.4f} ± {np.std(rates, ddof=1):.4f}"
        print(f"{path.stem}: {len(faces)} faces, {mean_and_std}")


if __name__ == "__main__":
    run_benchmark(sys.argv[4], *map(Path, [*sys.argv[1:4], *sys.argv[5:]]))
