"""A RecordIO writer that shares no code with the product's."""

import struct

import numpy as np

RECORD_MAGIC = bytes.fromhex("0a23d7ce")


def write_recordio(path, records):
    """Write (labels, image) records and their index. A list of labels is stored with a flag."""
    data = bytearray()
    index_lines = []
    for key, (labels, image) in enumerate(records):
        index_lines.append(f"{key}\t{len(data)}\n")
        if isinstance(labels, list):
            header = (
                struct.pack("<IfQQ", len(labels), 0, key, 0) + np.array(labels, "<f4").tobytes()
            )
        else:
            header = struct.pack("<IfQQ", 0, labels, key, 0)
        data += _encode_record(header + image)
    path.write_bytes(data)
    path.with_suffix(".idx").write_text("".join(index_lines))
    return path


def _encode_record(payload):
    """The payload is split at each aligned occurrence of the magic number."""
    offsets = range(0, len(payload), 4)
    splits = [offset for offset in offsets if payload[offset : offset + 4] == RECORD_MAGIC]
    bounds = zip([-4, *splits], [*splits, None], strict=True)
    parts = [payload[start + 4 : end] for start, end in bounds]
    flags = [1, *[2] * (len(parts) - 2), 3] if splits else [0]
    return b"".join(
        RECORD_MAGIC + struct.pack("<I", flag << 29 | len(part)) + part + bytes(-len(part) % 4)
        for flag, part in zip(flags, parts, strict=True)
    )
