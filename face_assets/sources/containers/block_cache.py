"""Recently decompressed blocks, so that neighboring members can be read in any order."""

from collections import OrderedDict
from collections.abc import Callable
from threading import Lock

MAX_CACHED_BYTES = 2**26


class BlockCache[Key, Block]:
    """A thread-safe LRU cache that is bounded in bytes. One thread at a time loads a block."""

    def __init__(self, get_byte_count: Callable[[Block], int]) -> None:
        self._get_byte_count = get_byte_count
        self._blocks: OrderedDict[Key, Block] = OrderedDict()
        self._byte_count = 0
        self._lock = Lock()

    def get_block(self, key: Key, load_block: Callable[[Key], Block]) -> Block:
        with self._lock:
            if key not in self._blocks:
                self._blocks[key] = load_block(key)
                self._byte_count += self._get_byte_count(self._blocks[key])
            self._blocks.move_to_end(key)
            while self._byte_count > MAX_CACHED_BYTES and len(self._blocks) > 1:
                self._byte_count -= self._get_byte_count(self._blocks.popitem(last=False)[1])
            return self._blocks[key]
