"""Finding forgotten people, each given as a mean embedding, among a shard's stored faces."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl
from polars import col

from face_assets.clustering.embedding_dataset import create_in_memory_dataset
from face_assets.clustering.impostor_priors import estimate_prior_from_probe
from face_assets.clustering.impostors import estimate_impostor_statistics
from face_assets.clustering.matching import match_templates
from face_assets.execution.cache import StageCache
from face_assets.execution.scheduler import Scheduler
from face_assets.execution.stage import Stage
from face_assets.extraction.decoding.jpeg import decode_jpegs
from face_assets.extraction.embedding import Recogniser, stretch_contrast
from face_assets.schemas import EMBEDDINGS, FACES
from face_assets.stages.alignment import FaceOutput
from face_assets.stages.support.embedding_output import EmbeddingOutput
from face_assets.stages.support.model_loading import load_bundle, load_recogniser
from face_assets.utils.arrays import FloatArray
from face_assets.utils.hashing import hash_value


def forget_matching_photos(
    stock_embeddings: Stage[EmbeddingOutput], scheduler: Scheduler, shards: Sequence[str]
) -> None:
    """Record the new photos of forgotten people, and rebuild their shards without them."""
    store = scheduler.store
    if not store.forgotten.has_templates:
        return
    templates = store.forgotten.read_templates(load_bundle(store).recogniser.digest)
    marker_name = f".checked_{hash_value(templates.tolist())}"
    for shard in shards:
        directory = scheduler.cache.open_output(stock_embeddings).get_directory(shard)
        if (directory / marker_name).exists():
            continue
        matches = match_stored_faces(scheduler.cache, stock_embeddings, shard, templates)
        if len(matches):
            store.forgotten.add_photo_hashes(matches["sha256"], shard)
            scheduler.cache.clear_memoized_outputs()
            scheduler.run_with_upstream(stock_embeddings, [shard])
        (directory / marker_name).touch()


def match_stored_faces(
    cache: StageCache, stock_embeddings: Stage[EmbeddingOutput], shard: str, templates: FloatArray
) -> pl.DataFrame:
    """Return the `face_id` and `sha256` of the faces that match a template.

    Faces without a stored stock embedding, such as unusable ones, are embedded here.
    """
    face_output: FaceOutput = cache.open_output(stock_embeddings.get_input_stage("faces"))
    faces = face_output.read_table(FACES, shard, ["face_id", "sha256", "crop_hash"])
    if faces.is_empty():
        return faces
    tables = []
    unembedded_faces = faces
    if cache.find_record_with_same_config(stock_embeddings, shard):
        output = cache.open_output(stock_embeddings)
        stored = output.read_table(EMBEDDINGS, shard, ["crop_hash", "vector"])
        tables.append(faces.join(stored.unique("crop_hash"), "crop_hash")["face_id", "vector"])
        unembedded_faces = faces.join(stored, "crop_hash", "anti")
    recogniser = load_recogniser(cache.store)
    embed_crops = partial(_embed_with_full_contrast, recogniser)
    tables += face_output.map_crops(embed_crops, shard, unembedded_faces["face_id"])
    embedded = pl.concat(tables)

    dataset = create_in_memory_dataset(embedded["vector"].to_numpy())
    sample = dataset.sample_embeddings()
    prior = estimate_prior_from_probe(sample, recogniser.probe_embedding)
    is_match = match_templates(dataset, templates, estimate_impostor_statistics(sample, prior))
    return faces.filter(col("face_id").is_in(embedded["face_id"].filter(is_match).implode()))


def _embed_with_full_contrast(recogniser: Recogniser, crops: pl.DataFrame) -> pl.DataFrame:
    """Return two rows a face: as it is, and with the contrast that a dark face lacks."""
    pixels = decode_jpegs(crops["jpeg"])
    embeddings = recogniser.embed_crops(np.concatenate([pixels, stretch_contrast(pixels)]))
    return pl.DataFrame({"face_id": pl.concat([crops["face_id"]] * 2), "vector": embeddings})
