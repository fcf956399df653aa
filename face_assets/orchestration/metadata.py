"""What Dagster shows of a stage's output. No face image enters its event log."""

from typing import Any

import dagster as dg
import numpy as np
import polars as pl

from face_assets.execution.cache import StageCache
from face_assets.execution.stage import Stage
from face_assets.operations.previews import write_contact_sheet
from face_assets.publishing.plots import draw_line_plot
from face_assets.storage.stage_records import Curves

METRIC_DECIMALS = 4


def build_output_metadata(cache: StageCache, stage: Stage[Any], shard: str) -> dict[str, Any]:
    output = cache.open_output(stage)
    report = output.read_report(shard)
    metadata: dict[str, Any] = {"note": report.note} if report.note else {}
    metadata |= report.counts
    metadata["dropped"] = sum(report.drops.values())
    metadata |= {f"dropped_{reason}": count for reason, count in report.drops.items()}
    metadata |= {name: round(value, METRIC_DECIMALS) for name, value in report.metrics.items()}
    metadata["seconds"] = report.seconds
    metadata["input_hash"] = cache.get_current_record(stage, shard).input_hash
    metadata["directory"] = dg.MetadataValue.path(output.get_directory(shard))

    main_table = stage.function.main_table
    if main_table and (path := output.get_table_path(main_table, shard)).exists():
        rows = pl.scan_parquet(path, glob=False)
        columns = [
            dg.TableColumn(name, str(dtype)) for name, dtype in rows.collect_schema().items()
        ]
        count_key = "dagster/partition_row_count" if stage.is_partitioned else "dagster/row_count"
        metadata[count_key] = rows.select(pl.len()).collect().item()
        metadata["dagster/column_schema"] = dg.TableSchema(columns)
    return metadata


def build_preview_metadata(cache: StageCache, stage: Stage[Any], shard: str) -> dict[str, Any]:
    """Return the plots inline, and the contact sheet as a path, so that `forget` can delete it."""
    plots = cache.open_output(stage).read_report(shard).plots
    metadata: dict[str, Any] = {
        title: dg.MetadataValue.md(f"![{title}]({_draw_curves(curves)})")
        for title, curves in plots.items()
    }
    if path := write_contact_sheet(cache, stage, shard):
        metadata["contact_sheet"] = dg.MetadataValue.path(path)
    return metadata


def _draw_curves(curves: Curves) -> str:
    series = {name: np.array(values) for name, values in curves.series.items()}
    return draw_line_plot(np.array(curves.x_values), series, curves.x_label)
