"""The interface of a file format that holds many photos."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO, ClassVar, NamedTuple

from face_assets.sources.base import DeclaredPhoto


class DamagedContainerError(OSError):
    """The container's content is invalid or past a limit, so that a retry would fail again."""


class Member(NamedTuple):
    """A file inside a container.

    Attributes:
        name: Follows the container's name and its `separator` in the manifest's `source`.
        address: All that `open_member` needs, in any process. Members are read in its sort order.
        size: In bytes. An estimate is enough.
        label: The label that the format supplies.
    """

    name: str
    address: bytes
    size: int
    problem: str | None = None
    label: str | None = None


class Container(ABC):
    """One container file. Threads share an instance, which may cache what it has read.

    Attributes:
        suffixes: The lowercase endings of the format's file names.
        separator: Joins the container's name and a member's.
        open_file: Returns a new seekable stream of the container file.
        cache_directory: For data that other processes can reuse. `forget` deletes it.
    """

    suffixes: ClassVar[tuple[str, ...]]
    separator: ClassVar[str] = "/"

    def __init__(
        self,
        open_file: Callable[[], AbstractContextManager[BinaryIO]],
        cache_directory: Path | None = None,
    ) -> None:
        self.open_file = open_file
        self.cache_directory = cache_directory

    @abstractmethod
    def list_members(self) -> Iterator[Member]:
        """Yield the members. If there are none, the container is listed as an ordinary file.

        After `DamagedContainerError`, the members yielded so far are kept. After another `OSError`
        or a `SetupError` none is, and the next scan tries again.
        """

    @abstractmethod
    def open_member(self, address: bytes) -> AbstractContextManager[BinaryIO]:
        """Open a member as a seekable stream. Raise `OSError` if it is damaged."""

    @staticmethod
    def is_independent_member(address: bytes) -> bool:
        """Return whether the member is read without its neighbors, so that any order is as fast."""
        return False

    @staticmethod
    def get_declared_photo(address: bytes) -> DeclaredPhoto | None:
        """See `Source.get_declared_photo`."""
        return None
