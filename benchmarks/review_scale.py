"""The review app's response times and memory on a large synthetic project.

usage: review_scale.py DIRECTORY [--faces 5000000] [--identities 100000]

DIRECTORY keeps the project between runs. It has a manifest and embeddings of 128 dimensions, and
1% of its faces are in a wrong identity. All faces share one crop file. Each request's time is given
as the server's CPU seconds, which other load on the host does not distort, and as elapsed seconds.
"""

import argparse
import json
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import psutil
import pyarrow.parquet as pq
from PIL import Image

from face_assets import schemas
from face_assets.publishing.run_record import RoundSummary, RunRecord, write_run_record
from face_assets.stages.support.embedding_output import PROBE_FILE_NAME

EMBEDDING_DIM = 128
SHARD_SIZE = 4096
WRONG_FACE_FRACTION = 0.01
SERVER_SCRIPT = "from face_assets.cli.main import run_console_script; run_console_script()"


def complete_rows(table, rows):
    return table.conform_rows(
        rows.with_columns(**dict.fromkeys({*table.columns} - {*rows.columns}))
    )


def write_project(project, face_count, identity_count):
    rng = np.random.default_rng(0)
    centers = rng.standard_normal((identity_count, EMBEDDING_DIM), np.float32)
    noise = rng.standard_normal((16 * SHARD_SIZE, EMBEDDING_DIM), np.float32)
    dataset = project / "dataset"
    (dataset / "faces/shared").mkdir(parents=True)
    Image.effect_noise((112, 112), 20).convert("RGB").save(dataset / "faces/shared/crop.jpg")
    schema = schemas.MANIFEST.create_empty().to_arrow().schema
    with pq.ParquetWriter(dataset / "manifest.parquet", schema, compression="zstd") as writer:
        for shard_index, start in enumerate(range(0, face_count, SHARD_SIZE)):
            count = min(SHARD_SIZE, face_count - start)
            people = rng.integers(identity_count, size=count)
            is_wrong = rng.random(count) < WRONG_FACE_FRACTION
            vectors = centers[people] + noise[rng.integers(len(noise), size=count)]
            rows = pl.DataFrame(
                {
                    "sha256": pl.Series([rng.bytes(32 * count).hex()]).str.extract_all(".{64}")[0],
                    "identity": np.where(is_wrong, np.roll(people, 1), people),
                    "confidence": np.where(is_wrong, 0.5, 1) - 0.01 * rng.random(count),
                    "quality": rng.random(count),
                    "yaw": rng.normal(0, 20, count),
                    "vector": vectors / np.linalg.norm(vectors, axis=1, keepdims=True),
                }
            ).with_columns(
                identity="id_" + pl.col("identity").cast(pl.String).str.zfill(6),
                face_id=pl.col("sha256").str.tail(20) + "_0",
                source=pl.format("photos/{}.jpg", pl.int_range(start, start + count)),
                crop=pl.lit("faces/shared/crop.jpg"),
                shard=pl.lit(f"shard_{shard_index:05}"),
                norm=1,
            )
            writer.write_table(complete_rows(schemas.MANIFEST, rows).to_arrow())
            directory = project / "stages/round_1/embeddings" / rows["shard"][0]
            directory.mkdir(parents=True)
            for table, length in ((schemas.EMBEDDINGS, count), (schemas.MIRRORED_EMBEDDINGS, 0)):
                table_rows = complete_rows(table, rows.head(length))
                table_rows.write_parquet(directory / table.file_name, compression="uncompressed")
            np.save(directory / PROBE_FILE_NAME, np.zeros(EMBEDDING_DIM, np.float32))
    rounds = [RoundSummary(number=1, face_count=face_count, cluster_count=0, training_note="")]
    fields = {"models": {}, "changes": None, "correction_count": 0, "ineffective_corrections": []}
    write_run_record(dataset, RunRecord(settings={"labels": "none"}, rounds=rounds, **fields))
    (project / "face-assets.toml").write_text('photos = "../photos"\n')


@contextmanager
def report_time(name, server, repeat_count=1):
    start_cpu, start = sum(server.cpu_times()[:2]), time.perf_counter()
    yield
    cpu, elapsed = sum(server.cpu_times()[:2]) - start_cpu, time.perf_counter() - start
    status = Path(f"/proc/{server.pid}/status").read_text()
    peak_megabytes = int(status.split("VmHWM:")[1].split()[0]) // 1000
    seconds = {"cpu": round(cpu / repeat_count, 3), "elapsed": round(elapsed / repeat_count, 3)}
    print(json.dumps({"step": name, **seconds, "peak_megabytes": peak_megabytes}), flush=True)


def measure_server(server):
    with report_time("start, until the URL is printed", server):
        client = httpx.Client(base_url=server.stdout.readline().split()[1], timeout=600)

    def get_json(path, **parameters):
        return client.get(f"api/{path}", params=parameters).raise_for_status().json()

    def post_json(path, **body):
        return client.post(f"api/{path}", json=body).raise_for_status().json()

    def load_first_screen():
        client.get("").raise_for_status()
        get_json("status")
        identities = get_json("identities")["items"]
        for face_id in (face_id for each in identities for face_id in each["face_ids"]):
            client.get(f"crops/{face_id}").raise_for_status()
        return identities

    with report_time("first screen with all its crops, while questions are prepared", server):
        load_first_screen()
    with report_time("preparing the questions", server):
        while (result := get_json("question"))["progress"] < 1:
            time.sleep(1)
    assert result["question"], result
    with report_time("first screen with all its crops", server):
        identities = load_first_screen()
    with report_time("an answer and the next question", server, 10):
        for _ in range(10):
            post_json("answer", question_id=result["question"]["id"], choice=None)
            result = get_json("question")
    with report_time("dropping a face and listing its identity", server, 10):
        for identity in identities[-10:]:
            edit = post_json("edit", command="drop_faces", face_ids=identity["face_ids"][:1])
            get_json("faces", identity=identity["name"])
    with report_time("undo", server):
        post_json("undo", review_id=edit["review_id"])
    with report_time("sorting all faces", server):
        get_json("faces", sort="pose")
    with report_time("searching names", server):
        get_json("identities", search="id_0012")
    with report_time("searching file names", server):
        get_json("faces", search="1234")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--faces", type=int, default=5_000_000)
    parser.add_argument("--identities", type=int, default=100_000)
    options = parser.parse_args()
    project = options.directory / f"project_{options.faces}"
    if not project.exists():
        write_project(project, options.faces, options.identities)
    (project / "corrections.csv").unlink(missing_ok=True)
    command = [sys.executable, "-c", SERVER_SCRIPT, "review", project]
    server = psutil.Popen(command, stdout=subprocess.PIPE, text=True)
    try:
        measure_server(server)
    finally:
        server.kill()
