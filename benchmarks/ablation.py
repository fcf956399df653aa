"""The AMC paper's ablation, on a project that was cleaned with --labels folders.

usage: ablation.py PROJECT OUTPUT_DIRECTORY

Writes <variant>.parquet, a manifest for each variant, for a scorer that has the true labels. The
variants share the dominant clusters, the merged labels and the reassignment of mislabeled photos.
They differ only in which nodes are signal: each generator below yields a name and that mask.
"""

import sys
from pathlib import Path

import numpy as np

from face_assets.execution.cache import StageCache
from face_assets.label_cleaning.amc.domains import build_domains
from face_assets.label_cleaning.amc.meta_learning import train_model
from face_assets.label_cleaning.amc.model import AmcModel
from face_assets.label_cleaning.amc.predictions import (
    DEFAULT_THRESHOLD,
    Predictions,
    apply_thresholds,
    predict_with_linear_model,
)
from face_assets.label_cleaning.assignment import build_assignments
from face_assets.label_cleaning.collection import build_face_collection
from face_assets.label_cleaning.label_merging import find_identities
from face_assets.label_cleaning.noisy_labels import parse_noisy_labels
from face_assets.pipeline import build_pipeline
from face_assets.stages.support.amc_source import read_cleaner_inputs
from face_assets.stages.support.file_labels import read_label_inputs
from face_assets.stages.support.label_resolution import resolve_labels
from face_assets.storage.project_store import ProjectStore

RULE_COSINE_THRESHOLDS = (0.2, 0.25, 0.3, 0.35)


def override_settings(settings, **changes):
    """Unlike `model_copy`, this rejects an unknown name, which would change nothing."""
    return settings.model_validate(settings.model_dump() | changes)


def train_new_model(domains, settings):
    model = AmcModel(domains.target.feature_count, settings)
    train_model(model, domains.source, domains.target, settings)
    return model


def predict_signal(model, target, *, use_adapter):
    scores, adapter_thresholds = model.predict_scores(target)
    thresholds = adapter_thresholds if use_adapter else DEFAULT_THRESHOLD
    return apply_thresholds(target, scores, thresholds).is_signal


def generate_rule_variants(cores):
    """Signal is closer to its label's centroid than a threshold, and than to any other centroid."""
    nodes = cores.nodes
    own_cosines = cores.compute_centroid_cosines(nodes, cores.is_core)
    nearest_cosines, nearest_labels = cores.nearest_centroids
    is_own_label = nearest_labels[nodes.face_indices] == nodes.label_indices[:, None]
    other_cosines = np.where(is_own_label, -1, nearest_cosines[nodes.face_indices]).max(axis=1)
    for threshold in RULE_COSINE_THRESHOLDS:
        yield f"rule {threshold}", (own_cosines > threshold) & (own_cosines > other_cosines)


def generate_trained_variants(domains, settings):
    """The paper's ablation, in its order."""
    target = domains.target
    source_only_settings = override_settings(settings, gamma=1.0, adapter=False)
    model = train_new_model(domains, source_only_settings)
    yield "source only", predict_signal(model, target, use_adapter=False)
    train_model(model, target, target, source_only_settings)  # the pseudo-labels as the source
    yield "fine-tuned", predict_signal(model, target, use_adapter=False)

    # The adapter's loss does not update the cleaner, so one model serves both variants.
    model = train_new_model(domains, settings)
    yield "meta", predict_signal(model, target, use_adapter=False)
    yield "meta with adapter", predict_signal(model, target, use_adapter=True)


def generate_variants(cores, settings):
    domains = build_domains(cores, settings)
    yield "pseudo-labels", domains.target.is_signal
    yield from generate_rule_variants(cores)
    yield "untrained", predict_with_linear_model(domains).is_signal
    yield from generate_trained_variants(domains, settings)

    paper_settings = override_settings(settings, inputs="embeddings")
    paper_domains = build_domains(cores, paper_settings)
    for name, is_signal in generate_trained_variants(paper_domains, paper_settings):
        yield f"embeddings, {name}", is_signal


def load_first_round(store):
    """Return the noisy labels and the identities, as the first round's AMC stage finds them."""
    label_inputs = read_label_inputs(store)
    if label_inputs is None:
        sys.exit(f"{store.layout.root} has labels=none: clean it with --labels folders.")
    pipeline = build_pipeline(store.settings.rounds)
    first_round = pipeline.rounds[0]
    input_stages = (first_round.embeddings, pipeline.faces, first_round.merged)
    stage_outputs = map(StageCache(store).open_output, input_stages)
    faces, embeddings, impostors = read_cleaner_inputs(*stage_outputs)
    centered_embeddings = embeddings.apply_transform(impostors.center_embeddings)
    labels = resolve_labels(label_inputs, faces, centered_embeddings)
    noisy_labels = parse_noisy_labels(
        labels.join_faces(faces), labels.names, labels.forgotten_names
    )
    collection = build_face_collection(faces, embeddings, impostors)
    return noisy_labels, find_identities(collection, noisy_labels)


def write_variant_manifests(project_directory, output_directory):
    store = ProjectStore(project_directory)
    noisy_labels, identities = load_first_round(store)
    identity_names = noisy_labels.labels[identities.canonical_label_indices]
    names_by_cluster = identity_names.to_frame("identity").with_row_index("cluster")
    manifest = store.read_manifest().drop("identity", "duplicate_of")
    output_directory.mkdir(parents=True, exist_ok=True)
    for variant_name, is_signal in generate_variants(identities.cores, store.settings.amc):
        predictions = Predictions(scores=is_signal.astype(float), is_signal=is_signal)
        assignments = build_assignments(noisy_labels, identities, predictions)
        assignments = assignments.join(names_by_cluster, "cluster", "left")
        assignments = assignments.select("face_id", "identity", "duplicate_of")
        variant_manifest = manifest.join(assignments, "face_id", "left", maintain_order="left")
        variant_manifest.write_parquet(output_directory / f"{variant_name}.parquet")


if __name__ == "__main__":
    write_variant_manifests(*map(Path, sys.argv[1:]))
