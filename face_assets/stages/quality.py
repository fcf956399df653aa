"""Step 3: classify each of a shard's faces as usable or not."""

import polars as pl

from face_assets.config import QualitySettings
from face_assets.execution.output import StageOutput
from face_assets.execution.stage import define_stage
from face_assets.execution.task import Task
from face_assets.extraction.quality import assess_face_quality
from face_assets.schemas import FACES, QUALITY
from face_assets.stages.alignment import FaceOutput
from face_assets.storage.stage_records import StageReport, count_drops


@define_stage(StageOutput, version=4, main_table=QUALITY, libraries=("opencv",))
def classify_quality(task: Task, faces: FaceOutput, settings: QualitySettings) -> StageReport:
    """Whether each face is usable, with a score and a reason."""
    face_table = faces.read_table(FACES, task.shard)

    def classify_batch(crops: pl.DataFrame) -> pl.DataFrame:
        task.check_cancelled()
        return assess_face_quality(
            crops.join(face_table, "face_id", maintain_order="left"), settings
        )

    batches = faces.map_crops(classify_batch, task.shard, face_table["face_id"])
    quality = pl.concat([QUALITY.create_empty(), *batches], rechunk=True)
    task.write_table(QUALITY, quality)
    counts = {"faces": len(quality), "usable": quality["dropped"].null_count()}
    return StageReport(counts=counts, drops=count_drops(quality["dropped"]))
