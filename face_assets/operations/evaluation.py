"""A model bundle's accuracy and ROC curve on a verification set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from face_assets.errors import InputError
from face_assets.extraction.detection.detector import Detector
from face_assets.extraction.embedding import Recogniser
from face_assets.extraction.library_settings import limit_opencv_threads
from face_assets.models.bundles import find_bundle
from face_assets.operations.template_scoring import score_templates
from face_assets.sources.template_protocol import (
    TemplateProtocol,
    is_template_protocol,
    read_template_protocol,
)
from face_assets.sources.verification_pairs import check_images_option, read_verification_pairs
from face_assets.training.verification_metrics import (
    compute_fold_accuracies,
    compute_true_accept_rates,
)
from face_assets.training.verification_set import (
    compute_pair_cosines,
    crop_images,
    embed_both_views,
)
from face_assets.utils.arrays import FloatArray
from face_assets.utils.threads import limit_native_threads

DEFAULT_FALSE_ACCEPT_RATES = (1e-1, 1e-2, 1e-3, 1e-4)
TEMPLATE_FALSE_ACCEPT_RATES = (*DEFAULT_FALSE_ACCEPT_RATES, 1e-5, 1e-6)
ROC_POINT_COUNT = 400


@dataclass(frozen=True)
class EvaluationResult:
    accuracy: float | None  # the mean over the folds. A template protocol has none
    accuracy_std: float | None
    true_accept_rates: Mapping[float, float]  # by false accept rate
    pair_count: int
    impostor_pair_count: int
    faceless_image_count: int  # the centers of these images served as their crops

    def has_enough_pairs(self, false_accept_rate: float) -> bool:
        """If not, this rate allows no false accept, and its TAR is the TAR at FAR 0."""
        return false_accept_rate * self.impostor_pair_count >= 1

    def to_dict(self) -> dict[str, object]:
        """Return the object that `face-assets evaluate --json` prints."""
        return {
            "accuracy": self.accuracy,
            "accuracy_std": self.accuracy_std,
            "tar_at_far": {f"{far:g}": tar for far, tar in self.true_accept_rates.items()},
            "pairs": self.pair_count,
            "images_without_a_face": self.faceless_image_count,
        }


def evaluate_model(
    models: str | Path,
    pairs: Path,
    *,
    images: Path | None = None,
    false_accept_rates: Sequence[float] | None = None,
    roc_path: Path | None = None,
) -> EvaluationResult:
    """Measure a bundle's recogniser on a verification set.

    Args:
        models: a bundle's name or directory.
        pairs: a list of pairs or of template pairs, a .bin file, or a split of CFP.
        images: the directory of a list's images, if they are not beside it.
        false_accept_rates: the rates, from 0 to 1, at which to report the true accept rate.
        roc_path: a .png file to which to write the ROC curve.
    """
    has_templates = is_template_protocol(pairs)
    default_rates = TEMPLATE_FALSE_ACCEPT_RATES if has_templates else DEFAULT_FALSE_ACCEPT_RATES
    requested_rates = _parse_false_accept_rates(false_accept_rates) or default_rates
    if roc_path and (roc_path.suffix.lower() != ".png" or not roc_path.parent.is_dir()):
        raise InputError(f"--roc {roc_path}: give a .png file in a directory that exists.")
    check_images_option(pairs, images)
    protocol = (read_template_protocol if has_templates else read_verification_pairs)(pairs, images)
    bundle = find_bundle(models, Path())

    is_same_person = protocol.is_same_person
    accuracy = accuracy_std = None
    with limit_native_threads(), limit_opencv_threads():
        load_detector = cache(lambda: Detector(bundle.detector))
        recogniser = Recogniser(bundle.recogniser)
        if isinstance(protocol, TemplateProtocol):
            cosines, faceless_image_count = score_templates(protocol, recogniser, load_detector)
        else:
            crops, faceless_image_count = crop_images(protocol.images, load_detector, pairs)
            view_embeddings = embed_both_views(recogniser.embed_crops, crops)
            cosines = compute_pair_cosines(view_embeddings, protocol.image_indices)
            accuracies = compute_fold_accuracies(cosines, is_same_person, protocol.fold_count)
            accuracy, accuracy_std = float(accuracies.mean()), float(accuracies.std())

    genuine_cosines = cosines[is_same_person]
    impostor_cosines = cosines[~is_same_person]
    true_accept_rates = compute_true_accept_rates(
        genuine_cosines, impostor_cosines, np.array(requested_rates)
    )
    if roc_path:
        _write_roc_curve(roc_path, genuine_cosines, impostor_cosines, min(default_rates))
    return EvaluationResult(
        accuracy=accuracy,
        accuracy_std=accuracy_std,
        true_accept_rates=dict(zip(requested_rates, true_accept_rates.tolist(), strict=True)),
        pair_count=len(cosines),
        impostor_pair_count=len(impostor_cosines),
        faceless_image_count=faceless_image_count,
    )


def _parse_false_accept_rates(rates: Sequence[float] | None) -> Sequence[float]:
    if rates is None:
        return []
    for rate in rates:
        if not 0 <= rate <= 1:
            raise InputError(f"false_accept_rates (--far) has {rate}: give rates from 0 to 1.")
    return [float(rate) for rate in rates]


def _write_roc_curve(
    path: Path, genuine_cosines: FloatArray, impostor_cosines: FloatArray, min_rate: float
) -> None:
    from matplotlib.figure import Figure

    false_accept_rates = np.geomspace(min_rate, 1, ROC_POINT_COUNT)
    true_accept_rates = compute_true_accept_rates(
        genuine_cosines, impostor_cosines, false_accept_rates
    )
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="False accept rate", ylabel="True accept rate")
    axes.semilogx(false_accept_rates, true_accept_rates)
    axes.margins(x=0)
    axes.grid()
    figure.savefig(path, format="png")
