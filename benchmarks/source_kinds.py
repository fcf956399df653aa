"""One set of photos, cleaned from a directory, from each kind of container, and from S3.

usage: source_kinds.py PHOTOS BUNDLE|- [KIND ...]

The kinds are directory, zip, tar, tar.gz, parquet, s3 and s3-tar. Archives store the photos in
random order. The S3 kinds need SeaweedFS's `weed` on PATH: it runs on loopback, behind a proxy that
delays each request by 30 ms. The server and the proxy share the machine's cores with the clean,
whose CPU time is therefore printed too. With - for BUNDLE, nothing is cleaned: the photos are only
listed and read twice, shard by shard, as a clean's workers do.
"""

import asyncio
import io
import json
import os
import random
import resource
import socket
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
import zipfile
from contextlib import ExitStack, contextmanager
from itertools import batched
from pathlib import Path

import polars as pl
from commands import build_clean_command

from face_assets.sources.factory import open_source

KINDS = ("directory", "zip", "tar", "tar.gz", "parquet", "s3", "s3-tar")
SHARD_SIZE = 4096
LATENCY_SECONDS = 0.03
STARTUP_TIMEOUT_SECONDS = 120
CREDENTIALS = {"accessKey": "benchmark", "secretKey": "benchmark-secret"}


def write_container(path, files):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
    elif path.suffix == ".parquet":
        images = [{"bytes": files[name], "path": name} for name in sorted(files)]
        pl.DataFrame({"image": images}).write_parquet(path, row_group_size=100)
    else:
        with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
            for name, content in files.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
    return path


def find_free_ports(port_count):
    with ExitStack() as stack:
        servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(port_count)]
        return [stack.enter_context(server).getsockname()[1] for server in servers]


async def serve_delaying_proxy(port, server_port):
    async def forward_bytes(reader, writer, delay_seconds):
        while data := await reader.read(2**20):
            if data.startswith((b"GET ", b"HEAD ")):
                await asyncio.sleep(delay_seconds)
            writer.write(data)
            await writer.drain()
        writer.close()

    async def handle_connection(client_reader, client_writer):
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", server_port)
        await asyncio.gather(
            forward_bytes(client_reader, server_writer, LATENCY_SECONDS),
            forward_bytes(server_reader, client_writer, 0),
            return_exceptions=True,
        )

    await (await asyncio.start_server(handle_connection, "127.0.0.1", port)).serve_forever()


@contextmanager
def start_s3_server(directory):
    """Yield a file system with the bucket `faces`, and point this process's environment at it."""
    services = ("master", "volume", "filer", "s3")
    port_names = [f"{service}.port{suffix}" for service in services for suffix in ("", ".grpc")]
    proxy_port, *ports = find_free_ports(1 + len(port_names))
    ports_by_name = dict(zip(port_names, ports, strict=True))
    identity = {"name": "benchmark", "credentials": [CREDENTIALS], "actions": ["Admin"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = ["weed", "server", "-s3", f"-dir={directory}", f"-s3.config={directory}/s3.json"]
    command += ["-ip=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"]
    command += ["-master.volumeSizeLimitMB=256", "-volume.max=100"]
    command += [f"-{name}={port}" for name, port in ports_by_name.items()]
    os.environ.update(
        AWS_ENDPOINT_URL_S3=f"http://127.0.0.1:{proxy_port}",
        AWS_ACCESS_KEY_ID=CREDENTIALS["accessKey"],
        AWS_SECRET_ACCESS_KEY=CREDENTIALS["secretKey"],
        AWS_EC2_METADATA_DISABLED="true",
        no_proxy="127.0.0.1",
    )
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        wait_for_port(ports_by_name["s3.port"])
        proxy = serve_delaying_proxy(proxy_port, ports_by_name["s3.port"])
        threading.Thread(target=asyncio.run, args=(proxy,), daemon=True).start()
        wait_for_port(proxy_port)
        import s3fs

        filesystem = s3fs.S3FileSystem()
        filesystem.mkdir("faces")
        yield filesystem
    finally:
        server.kill()
        server.wait()


def wait_for_port(port):
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.2)
    sys.exit(f"Nothing listens on port {port} after {STARTUP_TIMEOUT_SECONDS} s.")


def measure_clean(source, project, bundle):
    """Return the wall and CPU seconds, and each identity's set of photo hashes."""
    start_time, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    command = build_clean_command(source, project, bundle)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    seconds, after = time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN)
    faces = pl.read_parquet(project / "dataset/manifest.parquet").drop_nulls("identity")
    identities = set(map(frozenset, faces.group_by("identity").agg("sha256")["sha256"]))
    return seconds, sum(after[:2]) - sum(before[:2]), identities


def measure_reading(location, cache_directory):
    """Return the CPU seconds of this process, which for S3 include the proxy's."""
    start_seconds = time.process_time()
    paths = open_source(location).list_files()["path"].to_list()
    for shard_paths in batched(paths, SHARD_SIZE):
        source = open_source(location, cache_directory=cache_directory)
        for _ in range(2):
            with source.prefetch_files(shard_paths):
                for path in shard_paths:
                    source.read_file(path)
    return time.process_time() - start_seconds


def main(photos, bundle, *kinds):
    paths = sorted(path for path in Path(photos).rglob("*") if path.is_file())
    random.Random(0).shuffle(paths)
    files = {path.relative_to(photos).as_posix(): path.read_bytes() for path in paths}
    kinds = kinds or KINDS
    expected_identities = None
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        directory = Path(name)
        if any(kind.startswith("s3") for kind in kinds):
            s3 = stack.enter_context(start_s3_server(directory))
        for index, kind in enumerate(kinds):
            if kind == "directory":
                source = Path(photos)
            elif kind == "s3":
                source = "s3://faces/photos"
                s3.pipe({f"{source}/{name}": files[name] for name in files}, batch_size=8)
            elif kind == "s3-tar":
                source = "s3://faces/photos.tar"
                s3.pipe(source, write_container(directory / "photos.tar", files).read_bytes())
            else:
                source = write_container(directory / f"photos.{kind}", files)
            if bundle == "-":
                milliseconds = 1000 * measure_reading(source, directory / "cache") / len(files)
                print(f"{kind:10} {milliseconds:.2f} CPU ms a photo", flush=True)
                continue
            seconds, cpu_seconds, identities = measure_clean(source, directory / str(index), bundle)
            expected_identities = expected_identities or identities
            print(
                f"{kind:10} {seconds:6.1f} s, {cpu_seconds:6.1f} CPU s, "
                f"{len(identities & expected_identities)} of {len(identities)} identities "
                f"as from {kinds[0]}",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
