"""The embeddings of the model that made the published dataset."""

from dataclasses import replace

import polars as pl

from face_assets.errors import OutdatedOutputError
from face_assets.execution.cache import StageCache
from face_assets.models.model_file import ModelFile
from face_assets.pipeline import build_pipeline
from face_assets.publishing.run_record import read_run_record
from face_assets.schemas import EMBEDDINGS
from face_assets.stages.support.embedding_output import EmbeddingOutput
from face_assets.stages.support.model_loading import load_bundle
from face_assets.storage.project_store import ProjectStore
from face_assets.storage.stage_records import read_record


def read_embeddings(store: ProjectStore) -> pl.DataFrame:
    """Return the `face_id` and unit `embedding` of each usable face of the manifest."""
    output, _ = open_final_embeddings(store)
    tables = (
        output.read_table(EMBEDDINGS, shard, ["face_id"]).with_columns(
            embedding=pl.Series(output.read_embeddings(shard))
        )
        for shard in output.shards
    )
    listed_faces = store.read_manifest(["face_id"])
    return pl.concat(tables).join(listed_faces, "face_id", "semi", maintain_order="left")


def open_final_embeddings(store: ProjectStore) -> tuple[EmbeddingOutput, ModelFile]:
    """Return the last round's embeddings of the dataset's shards, and the model that made them.

    Photos may have been scanned since. A change of model raises OutdatedOutputError.
    """
    shards = store.read_manifest(["shard"])["shard"].unique().sort().to_list()
    record = read_run_record(store.layout.dataset_directory)
    rounds = build_pipeline(len(record.rounds)).rounds[: len(record.rounds)]
    cache = StageCache(store)
    output = replace(cache.open_output(rounds[-1].embeddings), shards=shards)

    model_file = load_bundle(store).recogniser
    if len(rounds) > 1:
        model_file = cache.open_output(rounds[-2].model).open_model(store.settings.precision).file
    config_hash = cache.compute_config_hash(rounds[-1].embeddings)
    stage_records = [read_record(output.get_directory(shard)) for shard in shards]
    is_same_config = all(each and each.config_hash == config_hash for each in stage_records)
    if not is_same_config or model_file.digest != record.models["recogniser"]:
        raise OutdatedOutputError(
            f"The embeddings in {store.layout.root} are missing, or not those of the dataset's "
            "model: run `face-assets clean`."
        )
    return output, model_file
