"""Writing archives and Parquet files from a dictionary of names and contents, and reading them."""

import io
import json
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz")


def write_archive(path, files, method=zipfile.ZIP_DEFLATED):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", method) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return path
    options = {"mode": "w:gz", "compresslevel": 1} if path.suffix == ".gz" else {"mode": "w"}
    with tarfile.open(path, **options) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return path


def write_image_parquet(path, files, labels=None, class_names=None, **options):
    """The layout is that of a Hugging Face dataset."""
    images = [{"bytes": content, "path": name} for name, content in files.items()]
    table = pa.table({"image": images} | ({"label": labels} if labels else {}))
    features = {"image": {"_type": "Image"}}
    if class_names:
        features["label"] = {"names": class_names, "_type": "ClassLabel"}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), path, **options)
    return path


def read_directory(directory):
    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def read_source(source):
    """Return the readable files' contents, and the other files' problems, by name."""
    listing = source.list_files()
    assert listing["source"].is_unique().all() and listing["path"].is_unique().all()
    contents, problems = {}, {}
    for name, path, problem in listing["source", "path", "problem"].rows():
        if problem:
            problems[name] = problem
            continue
        try:
            contents[name] = source.read_file(path)
        except OSError as error:
            problems[name] = error.strerror or str(error)
    return contents, problems
