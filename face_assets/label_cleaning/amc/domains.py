"""The two domains: a source whose signal is known, and a target with pseudo-labels."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from face_assets.config import AmcSettings
from face_assets.label_cleaning.amc.aligned_embeddings import align_embeddings
from face_assets.label_cleaning.amc.noise_injection import (
    InjectedNodes,
    add_noise_nodes,
    sample_impostor_noise,
    sample_second_person_noise,
)
from face_assets.label_cleaning.amc.pseudo_labels import (
    DEFAULT_LINK_THRESHOLD,
    compute_pseudo_labels,
    tune_link_threshold,
)
from face_assets.label_cleaning.cores import LabelCores
from face_assets.label_cleaning.features import compute_features
from face_assets.label_cleaning.linear_model import compute_linear_logits, insert_linear_logits
from face_assets.label_cleaning.nodes import NodeSet
from face_assets.utils.arrays import BoolArray, FloatArray

MAX_LABEL_COUNT = 1000  # of each domain to train on, as in the paper
DEFAULT_STEP_COUNTS = {"scores": 12, "embeddings": 60}  # only the former start from a linear model
MIN_NOISE_NODE_COUNT = 30  # of a source: with fewer, the GCN is not trained


class Domain(NamedTuple):
    nodes: NodeSet
    features: FloatArray  # the GCN's input, shape (node_count, feature_count)
    is_signal: BoolArray  # the ground truth of a source, or the pseudo-labels of a target

    @property
    def feature_count(self) -> int:
        return self.features.shape[1]

    @property
    def has_enough_noise(self) -> bool:
        return bool((~self.is_signal).sum() >= MIN_NOISE_NODE_COUNT)

    def select_nodes(self, mask: BoolArray) -> "Domain":
        return Domain(self.nodes.select_nodes(mask), self.features[mask], self.is_signal[mask])


class DomainPair(NamedTuple):
    source: Domain
    target: Domain
    link_cosine: float  # the λ of the target's pseudo-labels
    linear_logits: FloatArray  # the linear model's, for the target's nodes


def build_domains(
    cores: LabelCores, settings: AmcSettings, real_source: Domain | None = None
) -> DomainPair:
    """Return `cores.nodes` as the target, with `real_source` or a source simulated from them.

    The GCN's input is the features, with the linear model's logit first. With
    `settings.inputs == "embeddings"` it is the embeddings, as in the paper, aligned by label.
    """
    rng = np.random.default_rng(0)
    is_sampled_label = sample_label_mask(cores.label_count, MAX_LABEL_COUNT, rng)
    features = compute_features(cores, cores.nodes, cores.is_core)
    linear_logits = compute_linear_logits(features)

    def build_gcn_input(nodes: NodeSet, node_features: FloatArray) -> FloatArray:
        if settings.inputs == "embeddings":
            return align_embeddings(nodes)
        return insert_linear_logits(node_features)

    source = real_source
    if source is None:
        simulated = _simulate_source(cores, expit(linear_logits), is_sampled_label, rng)
        simulated_features = compute_features(cores, simulated.nodes, simulated.is_core)
        source_input = build_gcn_input(simulated.nodes, simulated_features)
        source = Domain(simulated.nodes, source_input, simulated.is_signal)

    link_cosine = _resolve_link_cosine(settings, source, cores.nodes.collection.impostor_std)
    pseudo_labels = compute_pseudo_labels(cores.nodes, link_cosine)
    target = Domain(cores.nodes, build_gcn_input(cores.nodes, features), pseudo_labels)
    return DomainPair(source, target, link_cosine, linear_logits)


def get_step_count(settings: AmcSettings) -> int:
    return DEFAULT_STEP_COUNTS[settings.inputs] if settings.steps == "auto" else settings.steps


def sample_label_mask(label_count: int, sample_size: int, rng: np.random.Generator) -> BoolArray:
    """Return a mask of up to `sample_size` random labels, shape (label_count,)."""
    return rng.permutation(label_count) < sample_size


def _simulate_source(
    cores: LabelCores,
    signal_probabilities: FloatArray,
    is_sampled_label: BoolArray,
    rng: np.random.Generator,
) -> InjectedNodes:
    # A core lacks its person's hardest photos, so other nodes join it with their probability.
    is_signal = cores.is_core | (rng.random(len(cores.nodes)) < signal_probabilities)
    is_signal &= is_sampled_label[cores.nodes.label_indices]
    impostor_noise = sample_impostor_noise(cores, is_sampled_label, rng)
    second_person_noise = sample_second_person_noise(cores, is_sampled_label, rng)
    return add_noise_nodes(cores, is_signal, [impostor_noise, second_person_noise])


def _resolve_link_cosine(settings: AmcSettings, source: Domain, impostor_std: float) -> float:
    if settings.link_cosine != "auto":
        return settings.link_cosine
    if not source.has_enough_noise:
        return DEFAULT_LINK_THRESHOLD * impostor_std
    return tune_link_threshold(source.nodes, source.is_signal) * impostor_std
