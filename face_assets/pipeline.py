"""The whole method: each stage's asset key, its function, and the inputs that it receives."""

from functools import cache

from face_assets.execution.stage import Stage, select_setting
from face_assets.stages import alignment, amc, dataset, embedding, merge, prune, quality
from face_assets.stages import retraining, search, stitching, verification_set
from face_assets.stages.support import face_links, inputs
from face_assets.stages.support.amc_source import select_real_source
from face_assets.stages.support.excluded_sources import select_excluded_faces
from face_assets.stages.support.pipeline_stages import Pipeline, Round
from face_assets.stages.support.training_corrections import TRAINING_CORRECTIONS

# fmt: off
# Steps 1 to 3 of the patent.
CANVASES = Stage("stitched_canvases", stitching.stitch_canvases, files=inputs.SHARD_FILES,
                 source=inputs.SOURCE, is_aligned=inputs.IS_ALIGNED,
                 forgotten_hashes=inputs.FORGOTTEN_HASHES)
FACES = Stage("aligned_faces", alignment.detect_and_align_faces, canvases=CANVASES,
              source=inputs.SOURCE, is_aligned=inputs.IS_ALIGNED, load_detector=inputs.DETECTOR,
              thorough=select_setting("thorough"), face_registry=inputs.FACE_REGISTRY)
QUALITY = Stage("quality_labels", quality.classify_quality, faces=FACES,
                settings=select_setting("quality"))
VERIFICATION = Stage("verification_set", verification_set.embed_verification_set,
                     files=inputs.VERIFICATION_FILES, forgotten_hashes=inputs.FORGOTTEN_HASHES,
                     load_detector=inputs.DETECTOR, recogniser=inputs.RECOGNISER)


def build_round(earlier: list[Round]) -> Round:
    """Steps 4 to 8, with AMC before the retraining."""
    key = f"round_{len(earlier) + 1}"
    previous = earlier[-1] if earlier else None
    if previous:
        embeddings = Stage(f"{key}/embeddings", embedding.embed_with_retrained_model,
                           model=previous.model, stock_embeddings=earlier[0].embeddings,
                           faces=FACES, quality=QUALITY, recogniser=inputs.RECOGNISER,
                           mirror_yaw=inputs.MIRROR_YAW)
    else:
        embeddings = Stage(f"{key}/embeddings", embedding.embed_with_stock_model,
                           faces=FACES, quality=QUALITY, recogniser=inputs.RECOGNISER,
                           mirror_yaw=inputs.MIRROR_YAW)
    stock_embeddings = earlier[0].embeddings if earlier else embeddings
    searched = Stage(f"{key}/search_folders", search.search_clusters, embeddings=embeddings,
                     settings=select_setting("search"))
    merged = Stage(f"{key}/merged_folders", merge.merge_clusters, embeddings=embeddings,
                   searched=searched, faces=FACES, previous_round=previous and previous.merged,
                   settings=inputs.MERGE_SETTINGS, video_frames=face_links.VIDEO_FRAMES)
    first_merged = earlier[0].merged if earlier else merged
    pruned = Stage(f"{key}/pruned_folders", prune.prune_clusters, embeddings=embeddings,
                   merged=merged, previous_round=previous and previous.pruned,
                   settings=inputs.PRUNE_SETTINGS)
    labels = Stage(f"{key}/amc_labels", amc.clean_label_noise, embeddings=embeddings, faces=FACES,
                   merged=merged, pruned=pruned, labels=inputs.LABELS,
                   settings=select_setting("amc"), cleaner_path=inputs.SAVED_CLEANER,
                   load_real_source=select_real_source(first_merged),
                   verification=VERIFICATION, stock_embeddings=stock_embeddings,
                   load_excluded=select_excluded_faces(first_merged))
    model = Stage(f"{key}/retrained_model", retraining.retrain_model, labels=labels,
                  embeddings=embeddings, stock_embeddings=stock_embeddings, faces=FACES,
                  previous_model=previous and previous.model, recogniser=inputs.RECOGNISER,
                  verification=VERIFICATION, options=inputs.RETRAINING_OPTIONS,
                  corrections=TRAINING_CORRECTIONS)
    return Round(embeddings, searched, merged, pruned, labels, model)


@cache
def build_pipeline(round_count: int) -> Pipeline:
    """Dagster allows no cycle, so the rounds are unrolled. Two always exist, even if skipped."""
    rounds: list[Round] = []
    while len(rounds) < max(round_count, 2):
        rounds.append(build_round(rounds))
    published = Stage("dataset", dataset.publish_dataset, faces=FACES, quality=QUALITY,
                      labels=[each.labels for each in rounds],
                      models=[each.model for each in rounds[:-1]],
                      embeddings=[each.embeddings for each in rounds],
                      corrections=inputs.CORRECTIONS, registries=inputs.REGISTRIES,
                      bundle=inputs.BUNDLE, settings=inputs.select_all_settings(len(rounds)))
    return Pipeline(CANVASES, FACES, QUALITY, rounds, published)
# fmt: on
