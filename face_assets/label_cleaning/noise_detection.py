"""Signal or noise for each node, from a saved cleaner, a newly trained one, or the linear model."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from face_assets.config import AmcSettings
from face_assets.label_cleaning.amc.domains import Domain, DomainPair, build_domains, get_step_count
from face_assets.label_cleaning.amc.predictions import (
    Predictions,
    apply_thresholds,
    predict_with_linear_model,
)
from face_assets.label_cleaning.cores import LabelCores
from face_assets.label_cleaning.diagnostics import Curves, compute_curves

if TYPE_CHECKING:
    from face_assets.label_cleaning.amc.model import AmcModel

logger = logging.getLogger(__name__)


class NoiseDetection(NamedTuple):
    predictions: Predictions
    metrics: dict[str, float]
    curves: dict[str, Curves]
    cleaner: "AmcModel | None"  # None if the linear model decided


def detect_label_noise(
    cores: LabelCores,
    settings: AmcSettings,
    *,
    cleaner_path: Path | None = None,
    real_source: Domain | None = None,
) -> NoiseDetection:
    """Classify each of `cores.nodes` as signal or noise.

    Args:
        cleaner_path: A saved cleaner, to apply without training.
        real_source: The source domain to train on, instead of a simulated one.
    """
    domains = build_domains(cores, settings, real_source)
    predictions = predict_with_linear_model(domains)
    model = None
    meta_step_count = 0
    if cleaner_path is not None:
        model = _load_model(cleaner_path, domains, settings)
    elif domains.source.has_enough_noise and _is_training_requested(settings, real_source):
        model = _train_new_model(domains, settings)
        meta_step_count = get_step_count(settings)
    if model is not None:
        predictions = apply_thresholds(domains.target, *model.predict_scores(domains.target))

    metrics = {"link_cosine": domains.link_cosine, "meta_steps": meta_step_count}
    logger.debug("Classified %d nodes as signal or noise: %s", len(cores.nodes), metrics)
    curves = compute_curves(cores.nodes, predictions.is_signal, model)
    return NoiseDetection(predictions, metrics, curves, model)


def _is_training_requested(settings: AmcSettings, real_source: Domain | None) -> bool:
    """On a simulated source, the GCN does not improve on the linear model (docs/figures/amc.md)."""
    return settings.steps != "auto" or settings.inputs == "embeddings" or real_source is not None


def _load_model(path: Path, domains: DomainPair, settings: AmcSettings) -> "AmcModel":
    from face_assets.label_cleaning.amc.model import AmcModel

    model = AmcModel(domains.target.feature_count, settings)
    model.load_weights(path)
    return model


def _train_new_model(domains: DomainPair, settings: AmcSettings) -> "AmcModel":
    from face_assets.label_cleaning.amc.meta_learning import train_model
    from face_assets.label_cleaning.amc.model import AmcModel

    model = AmcModel(domains.target.feature_count, settings)
    train_model(model, domains.source, domains.target, settings)
    return model
