"""One task of a canopy pass: join each canopy of one region to its nearest, if that is close.

A region holds the canopies that are nearest to one random direction. Each pass draws new
directions, so a pair that one pass separates meets in another.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from face_assets.clustering.clusters import scatter_add_rows
from face_assets.clustering.neighbor_index import NeighborIndex, split_rows_by_key
from face_assets.clustering.partitioned.workspace import (
    STORED_DTYPE,
    decode_unit_vectors,
    encode_unit_vectors,
    write_records,
)
from face_assets.utils.arrays import (
    MIN_NORM,
    FloatArray,
    IntArray,
    compute_row_dot_products,
    l2_normalize,
    split_into_slices,
)
from face_assets.utils.threads import map_in_threads

GENUINE_COSINE = 0.55  # of two faces of one person. SFace measures 0.57
NEIGHBOR_COUNT = 4
READ_ROW_COUNT = 4096
MIN_LINK_SCORE = -6.0  # of a pair that is not joined, but is worth comparing in one bucket

# A canopy is named by the row of one of its faces.
LINK_DTYPE = np.dtype([("source", np.int32), ("target", np.int32), ("score", np.float32)])

type Records = NDArray[np.void]


def create_canopy_dtype(embedding_dim: int) -> np.dtype[Any]:
    """`sum_norm` times `centroid` is the sum of the embeddings of `size` faces."""
    fields = [("id", np.int32), ("size", np.int32), ("sum_norm", np.float32)]
    return np.dtype([*fields, ("centroid", STORED_DTYPE, (embedding_dim,))])


class Regions(NamedTuple):
    """The input of one pass. Each file `<region>.<writer>` holds canopy records."""

    directory: Path
    directions: FloatArray  # shape (embedding_dim, region_count)

    def assign_regions(self, centroids: FloatArray) -> IntArray:
        return (centroids @ self.directions).argmax(axis=1)


def create_regions(directory: Path, region_count: int, embedding_dim: int, seed: int) -> Regions:
    directory.mkdir()
    directions = np.random.default_rng(seed).standard_normal((region_count, embedding_dim))
    centered = l2_normalize(directions - directions.mean(axis=0))
    return Regions(directory, centered.T.astype(np.float32))


@dataclass(frozen=True)
class CanopyPass:
    regions: Regions
    next_regions: Regions
    face_count: int
    impostor_std: float
    scan_count: int
    seed: int

    def join_canopies(self, region: int) -> None:
        """Write the joined canopies to `next_regions`, and two files of links beside them.

        `joins.<region>` links each absorbed canopy to the one whose name it takes, and
        `links.<region>` holds the pairs that are close but were not joined.
        """
        ids, sizes, sum_norms, centroids = self._read_region(region)
        own_rows = np.arange(len(ids))
        index = NeighborIndex(centroids, self.seed, self.scan_count)
        cosines, neighbors = index.find_neighbors(centroids, NEIGHBOR_COUNT, own_rows)
        del index

        targets = own_rows.copy()
        scores = np.empty_like(cosines)
        for batch in split_into_slices(len(ids)):
            log_odds, scores[batch] = self._score_pairs(
                cosines[batch], sizes[batch, None], sizes[neighbors[batch]]
            )
            best_neighbors = np.take_along_axis(neighbors[batch], log_odds.argmax(1)[:, None], 1)
            np.copyto(targets[batch], best_neighbors[:, 0], where=log_odds.max(axis=1) > 0)
        root_rows = find_roots(targets)
        is_root = root_rows == own_rows
        joins = create_links(ids[~is_root], ids[root_rows[~is_root]], 0)
        is_link = (scores > MIN_LINK_SCORE) & (root_rows[:, None] != root_rows[neighbors])
        links = create_links(ids[is_link.nonzero()[0]], ids[neighbors[is_link]], scores[is_link])
        write_records(self.next_regions.directory / f"joins.{region}", joins)
        write_records(self.next_regions.directory / f"links.{region}", links)

        sums = centroids
        sums *= sum_norms[:, None]
        absorbed_rows = np.flatnonzero(~is_root)
        for batch in split_into_slices(len(absorbed_rows)):
            rows = absorbed_rows[batch]
            scatter_add_rows(sums, root_rows[rows], sums[rows])
        new_sizes = np.bincount(root_rows, sizes, len(ids))
        self._write_next_regions(region, np.flatnonzero(is_root), ids, new_sizes, sums)

    def _read_region(self, region: int) -> tuple[IntArray, IntArray, FloatArray, FloatArray]:
        embedding_dim = len(self.regions.directions)
        dtype = create_canopy_dtype(embedding_dim)
        paths = sorted(self.regions.directory.glob(f"{region}.*"))
        row_count = sum(path.stat().st_size for path in paths) // dtype.itemsize
        ids, sizes = np.empty((2, row_count), np.int32)
        sum_norms = np.empty(row_count, np.float32)
        centroids = np.empty((row_count, embedding_dim), np.float32)
        start = 0
        for path in paths:
            with path.open("rb") as file:
                while len(records := np.fromfile(file, dtype, READ_ROW_COUNT)):
                    rows = slice(start, start + len(records))
                    ids[rows] = records["id"]
                    sizes[rows] = records["size"]
                    sum_norms[rows] = records["sum_norm"]
                    centroids[rows] = decode_unit_vectors(records["centroid"])
                    start = rows.stop
        return ids, sizes, sum_norms, centroids

    def _score_pairs(
        self, cosines: FloatArray, sizes: IntArray, other_sizes: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the log odds that each pair shows one person, and its score as a link.

        Cosines are taken to be normally distributed, and the prior is that of a random face.
        """
        first_reliability, second_reliability = (
            GENUINE_COSINE / (GENUINE_COSINE + (1 - GENUINE_COSINE) / each.astype(np.float32))
            for each in (sizes, other_sizes)
        )
        expected_cosines = np.sqrt(first_reliability * second_reliability)
        log_ratios = expected_cosines / self.impostor_std**2 * (cosines - expected_cosines / 2)
        priors = np.maximum(sizes, other_sizes).astype(np.float32) / self.face_count
        return log_ratios + np.log(priors), compute_link_scores(cosines, priors, self.impostor_std)

    def _write_next_regions(
        self, region: int, rows: IntArray, ids: IntArray, sizes: FloatArray, sums: FloatArray
    ) -> None:
        batches = [rows[batch] for batch in split_into_slices(len(rows))]
        next_regions = np.empty(len(sums), np.int32)
        for batch in batches:
            next_regions[batch] = self.next_regions.assign_regions(sums[batch])

        def encode_rows(batch: IntArray) -> Records:
            return create_canopy_records(ids[batch], sizes[batch], sums[batch])

        for next_region, indices in split_rows_by_key(next_regions[rows]).items():
            batches = [rows[indices[batch]] for batch in split_into_slices(len(indices))]
            records = np.concatenate(list(map_in_threads(encode_rows, batches)))
            write_records(self.next_regions.directory / f"{next_region}.{region}", records)


def compute_link_scores(cosines: FloatArray, priors: FloatArray, impostor_std: float) -> FloatArray:
    """Return the log odds under the most favorable genuine cosine, so that poor faces link too."""
    scores = (cosines / impostor_std) ** 2 / 2 + np.log(priors)
    return np.where(cosines > 0, scores, -np.inf)


def create_canopy_records(ids: IntArray, sizes: FloatArray, sums: FloatArray) -> Records:
    records = np.empty(len(ids), create_canopy_dtype(sums.shape[1]))
    sum_norms = np.sqrt(compute_row_dot_products(sums, sums)).clip(MIN_NORM)
    records["id"] = ids
    records["size"] = sizes
    records["sum_norm"] = sum_norms
    records["centroid"] = encode_unit_vectors(sums / sum_norms[:, None])
    return records


def create_links(sources: IntArray, targets: IntArray, scores: FloatArray | float) -> Records:
    links = np.empty(len(sources), LINK_DTYPE)
    links["source"] = sources
    links["target"] = targets
    links["score"] = scores
    return links


def find_roots(targets: IntArray) -> IntArray:
    """Return the lowest node of each node's component, given one edge a node."""
    node_count = len(targets)
    components = label_components(node_count, np.arange(node_count), targets)
    _, first_nodes = np.unique(components, return_index=True)
    return first_nodes[components]


def label_components(node_count: int, sources: IntArray, targets: IntArray) -> IntArray:
    """Return each node's connected component, numbered without gaps."""
    from scipy.sparse.csgraph import connected_components  # slow to import

    edges = (np.ones(len(sources), bool), (sources, targets))
    graph = sparse.csr_array(edges, shape=(node_count, node_count))
    return connected_components(graph, directed=False)[1]
