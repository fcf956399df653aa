"""A project's networks, compiled only when a stage has work for them, and then only once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, wraps
from threading import RLock
from weakref import WeakKeyDictionary

from face_assets.extraction.detection.detector import Detector
from face_assets.extraction.embedding import Recogniser
from face_assets.models.bundles import ModelBundle, find_bundle
from face_assets.models.devices import get_device, uses_torch_backend
from face_assets.models.model_file import ModelFile
from face_assets.storage.project_store import ProjectStore
from face_assets.training.onnx_transforms import find_cut_tensor
from face_assets.training.training_config import Depth, select_depth
from face_assets.utils.processes import call_parent, is_worker_process

COMPILED_MODEL_COUNT = 3  # kept between runs of one process: a bundle, and a retrained recogniser


def _cache_per_run[Model](
    load_model: Callable[[ProjectStore], Model],
) -> Callable[[ProjectStore], Model]:
    """Two shards may ask at once. A worker process gets a proxy of its parent's model."""
    lock = RLock()
    models: WeakKeyDictionary[ProjectStore, Model] = WeakKeyDictionary()

    @wraps(load_model)
    def get_model(store: ProjectStore) -> Model:
        with lock:
            if store not in models:
                models[store] = call_parent(get_model) if is_worker_process() else load_model(store)
            return models[store]

    return get_model


@_cache_per_run
def load_bundle(store: ProjectStore) -> ModelBundle:
    bundle = find_bundle(store.settings.models, store.layout.root)
    _ = bundle.detector.digest, bundle.recogniser.digest  # computed here, for all worker processes
    return bundle


@_cache_per_run
def load_detector(store: ProjectStore) -> Detector:
    return compile_model(Detector, load_bundle(store).detector, store.settings.precision)


@_cache_per_run
def load_recogniser(store: ProjectStore) -> Recogniser:
    if get_training_depth(store) == "blocks":
        recogniser = load_recogniser_with_activations(store)
    else:
        model_file = load_bundle(store).recogniser
        recogniser = compile_model(Recogniser, model_file, store.settings.precision)
    _ = recogniser.probe_embedding  # computed here, for all worker processes
    return recogniser


@_cache_per_run
def load_recogniser_with_activations(store: ProjectStore) -> Recogniser:
    """Its second output is the input of the last blocks."""
    model_file = load_bundle(store).recogniser
    activation_name = find_cut_tensor(model_file.load_model().graph, "blocks")
    return Recogniser(model_file, store.settings.precision, activation_name)


def get_training_depth(store: ProjectStore) -> Depth | None:
    return select_depth(store.settings.training, store.settings.rounds)


def compile_model[Model](
    model_type: Callable[[ModelFile, str], Model], model_file: ModelFile, precision: str
) -> Model:
    cache_key = (model_file.digest, get_device(), uses_torch_backend())
    return _compile_model_cached(model_type, model_file, precision, cache_key)


@lru_cache(COMPILED_MODEL_COUNT)
def _compile_model_cached[Model](
    model_type: Callable[[ModelFile, str], Model],
    model_file: ModelFile,
    precision: str,
    _cache_key: object,
) -> Model:
    return model_type(model_file, precision)


@dataclass(frozen=True)
class StockRecogniser:
    """What a stage may know of the bundle's recogniser."""

    file: ModelFile
    precision: str
    training_depth: Depth | None
    load_model: Callable[[], Recogniser]
    load_model_with_activations: Callable[[], Recogniser]
    get_activation_budget: Callable[[str], float]  # bytes of disk for a shard's activations
