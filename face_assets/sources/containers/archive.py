"""What zip and tar archives have in common."""

import struct
from abc import abstractmethod
from collections.abc import Iterator
from typing import BinaryIO

from face_assets.sources.containers.base import Container, DamagedContainerError, Member
from face_assets.sources.containers.labels import SidecarLabels


class Archive(Container):
    def list_members(self) -> Iterator[Member]:
        labels = SidecarLabels()
        members: list[Member] = []
        damage = None
        with self.open_file() as file:
            try:
                members.extend(self.scan_members(file, labels))
            except DamagedContainerError as error:
                damage = error
        yield from map(labels.label_member, members)  # a label may follow its photo
        if damage:
            raise damage

    @abstractmethod
    def scan_members(self, file: BinaryIO, labels: SidecarLabels) -> Iterator[Member]:
        """Yield the members without labels, and add each label file to `labels`."""


def build_address(name: str, layout: struct.Struct, *fields: int) -> bytes:
    """Addresses sort by name, so that photos are processed in the same order as when unpacked."""
    return name.encode() + b"\0" + layout.pack(*fields)


def parse_address(address: bytes, layout: struct.Struct) -> tuple[int, ...]:
    return layout.unpack(address[-layout.size :])
