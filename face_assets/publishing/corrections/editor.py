"""Editing clusters as the corrections say. The dataset stage and the review app share this."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import compress, groupby

import numpy as np
from scipy import sparse

from face_assets.publishing.corrections.edits import Constraints, FacePair, LocatedCorrection
from face_assets.publishing.corrections.parser import FACE_ACTIONS, Correction
from face_assets.publishing.corrections.propagation import find_similar_cases, run_two_means
from face_assets.utils.arrays import FloatArray, IntArray, compute_row_dot_products

NO_CLUSTER = -1

# Face indices to embeddings of shape (face_count, embedding_dim); zeros for a face that has none.
type EmbeddingReader = Callable[[IntArray], FloatArray]


class ClusterIndex:
    """The cluster of each face, and the faces of each cluster, before any edit."""

    def __init__(self, clusters: IntArray) -> None:
        self.clusters = clusters
        self.cluster_count = int(clusters.max(initial=NO_CLUSTER)) + 1
        faces = np.arange(len(clusters), dtype=np.int32)
        entries = np.ones(len(faces), bool), (clusters + 1, faces)  # dropped faces are row 0
        membership = sparse.csr_array(entries, shape=(self.cluster_count + 1, len(faces)))
        self._faces = membership.indices
        self._ends = membership.indptr[1:].astype(int)
        self.sizes = np.diff(self._ends)

    def get_members(self, cluster: int) -> IntArray:
        return self._faces[self._ends[cluster] : self._ends[cluster + 1]].astype(int)


class ClusterEditor:
    """The cluster of each face, by its index, and the edits made so far.

    Attributes:
        original_indices: The original of each referenced face that is still a duplicate.
        reassigned_faces: The faces that a row moved, restored or dropped.
        propagated_faces: The faces that followed them, as similar cases.
        changed_clusters: Every cluster that gained or lost a face, or got a name.
    """

    def __init__(
        self,
        initial: ClusterIndex,
        original_indices: dict[int, int],
        read_embeddings: EmbeddingReader,
    ) -> None:
        self.clusters = initial.clusters.copy()
        self.cluster_count = initial.cluster_count
        self.original_indices = original_indices
        self.constraints = Constraints()
        self.reassigned_faces: set[int] = set()
        self.propagated_faces: set[int] = set()
        self.changed_clusters: set[int] = set()
        self.given_names: dict[int, str] = {}
        self.split_from: dict[int, int] = {}  # NO_CLUSTER for a cluster of restored faces
        self.first_faces: dict[int, int] = {}  # of each new cluster
        self.merged_into: dict[int, int] = {}
        self._initial = initial
        self._read_embeddings = read_embeddings
        self._members: dict[int, IntArray] = {}
        self._transfers: dict[tuple[int, int], list[int]] = defaultdict(list)

    def apply_corrections(self, corrections: Iterable[LocatedCorrection]) -> list[Correction]:
        """Return the rows that had no effect, because a face is absent or dropped."""
        ineffective_rows = []
        for review_id, edit in groupby(corrections, lambda located: located.row.review_id):
            self._transfers.clear()
            ineffective_rows += [each.row for each in edit if not self._apply_correction(each)]
            if review_id:  # a typed row changes only the faces that it names
                self._propagate_transfers()
        return ineffective_rows

    def record_constraints(self, correction: LocatedCorrection) -> tuple[list[int], list[int]]:
        """Return the row's faces and targets. A duplicate usually stands for its original."""
        action = correction.row.action
        faces = correction.faces
        if not (correction.is_duplicate and action in FACE_ACTIONS):
            faces = [self.original_indices.get(face, face) for face in faces]
        elif action in ("drop", "reject"):  # a duplicate is dropped already, and its original stays
            is_original = correction.is_identical_copy
            faces = [] if is_original else [f for f in faces if f not in self.original_indices]
        targets = [self.original_indices.get(face, face) for face in correction.targets]
        self.constraints.add_correction(action, faces, targets)
        return faces, targets

    def get_members(self, cluster: int) -> IntArray:
        """Return the indices of the cluster's faces, in increasing order."""
        members = self._members.get(cluster)
        return self._initial.get_members(cluster) if members is None else members

    def find_cannot_links(self, first: set[int], second: int) -> list[FacePair]:
        """Return the cannot-links from a face in the clusters `first` to one in `second`."""
        links = self.constraints.cannot_links
        pairs = [pair for link in links for pair in (link, (link[1], link[0]))]
        clusters = self.clusters[np.array(pairs, int).reshape(-1, 2)]
        is_crossing = np.isin(clusters[:, 0], [*first - {second}]) & (clusters[:, 1] == second)
        return sorted(compress(pairs, is_crossing))

    def _apply_correction(self, correction: LocatedCorrection) -> bool:
        action = correction.row.action
        faces, targets = self.record_constraints(correction)
        cluster = self._find_majority_cluster(faces)
        target_cluster = self._find_majority_cluster(targets)
        is_together = cluster == target_cluster != NO_CLUSTER
        needs_target = action not in ("drop", "name", "split")
        if not faces or (needs_target and target_cluster == NO_CLUSTER):
            return False
        if action not in FACE_ACTIONS and cluster == NO_CLUSTER:
            return False
        if correction.is_identical_copy and action == "move" and is_together:
            return False

        if action == "drop" or (action == "reject" and is_together):
            self._reassign_faces(faces, NO_CLUSTER, is_propagated=action == "reject")
        elif action == "move":
            self._reassign_faces(faces, target_cluster, is_propagated=True)
        elif action == "split" and (is_together or cluster == NO_CLUSTER or not targets):
            self._reassign_faces(faces, self._create_cluster(cluster, faces[0]), is_propagated=True)
        elif action == "merge":
            if correction.row.review_id:
                self._protect_cannot_links(faces[0], targets[0])
            self._merge_clusters(*map(self._find_majority_cluster, (faces, targets)))
        elif action == "separate" and is_together:
            self._separate_cluster(cluster, faces, targets)
        elif action == "name":
            self._name_cluster(faces, correction.row.target)
        return True

    def _find_majority_cluster(self, faces: list[int]) -> int:
        votes = [cluster for cluster in self.clusters[faces].tolist() if cluster != NO_CLUSTER]
        return max(votes, key=votes.count, default=NO_CLUSTER)

    def _create_cluster(self, origin: int, first_face: int) -> int:
        cluster = self.cluster_count
        self.cluster_count += 1
        self.split_from[cluster] = self.split_from.get(origin, origin)
        self.first_faces[cluster] = first_face
        self._members[cluster] = np.zeros(0, int)
        self.changed_clusters.add(cluster)
        return cluster

    def _set_cluster(self, faces: IntArray, cluster: int) -> None:
        for source in set(self.clusters[faces].tolist()) - {NO_CLUSTER, cluster}:
            self._members[source] = np.setdiff1d(self.get_members(source), faces, True)
            self.changed_clusters.add(source)
        if cluster != NO_CLUSTER:
            self._members[cluster] = np.union1d(self.get_members(cluster), faces)
            self.changed_clusters.add(cluster)
        self.clusters[faces] = cluster

    def _reassign_faces(self, faces: list[int], cluster: int, is_propagated: bool) -> None:
        for face in faces:
            source = int(self.clusters[face])
            if is_propagated and source not in (NO_CLUSTER, cluster):
                self._transfers[source, cluster].append(face)
            self.original_indices.pop(face, None)
        self.reassigned_faces.update(faces)
        self._set_cluster(np.unique(faces), cluster)

    def _propagate_transfers(self) -> None:
        for (source, destination), faces in self._transfers.items():
            remaining = self.get_members(source)
            moved = np.array(faces)
            destination_faces = (
                moved if destination == NO_CLUSTER else self.get_members(destination)
            )
            groups = (remaining, moved, destination_faces)
            similar_faces = remaining[find_similar_cases(*map(self._read_embeddings, groups))]
            followers = set(similar_faces.tolist()) - self.constraints.pinned_faces
            self.propagated_faces |= followers
            self._set_cluster(np.array(sorted(followers), int), destination)

    def _protect_cannot_links(self, face: int, target: int) -> None:
        """Prepare to merge the clusters of two faces, without joining people who were separated.

        A later clustering may have put one of the two with such a person, so it is cut out. A merge
        of exactly the faces of a cannot-link overrules it.
        """
        while links := self.find_cannot_links(
            {int(self.clusters[face])}, int(self.clusters[target])
        ):
            if (face, target) in links:
                return
            pairs = [
                pair for pair in zip((face, target), links[0], strict=True) if len({*pair}) == 2
            ]
            embeddings = self._read_embeddings(np.ravel(pairs))
            first, second = pairs[
                compute_row_dot_products(embeddings[::2], embeddings[1::2]).argmin()
            ]
            self._separate_cluster(int(self.clusters[first]), [first], [second])

    def _name_cluster(self, faces: list[int], name: str) -> None:
        """Clusters that are given the same name are merged."""
        for named_cluster, given_name in list(self.given_names.items()):
            if given_name.casefold() == name.casefold():
                self._merge_clusters(self._find_majority_cluster(faces), named_cluster)
        cluster = self._find_majority_cluster(faces)
        self.given_names[cluster] = name
        self.changed_clusters.add(cluster)

    def _merge_clusters(self, first: int, second: int) -> None:
        """The larger cluster remains, or `first` if they have the same size."""
        if first == second:
            return
        smaller, larger = sorted((second, first), key=lambda each: len(self.get_members(each)))
        self._set_cluster(self.get_members(smaller), larger)
        for removed_cluster, successor in self.merged_into.items():
            if successor == smaller:
                self.merged_into[removed_cluster] = larger
        self.merged_into[smaller] = larger
        if name := self.given_names.pop(smaller, None):
            self.given_names.setdefault(larger, name)

    def _separate_cluster(self, cluster: int, faces: list[int], targets: list[int]) -> None:
        """The smaller part becomes a new cluster, or the second if they have the same size."""
        members = self.get_members(cluster)
        is_in_second = run_two_means(
            self._read_embeddings(members), np.isin(members, faces), np.isin(members, targets)
        )
        smaller_part = min(members[is_in_second], members[~is_in_second], key=len)
        if len(smaller_part):  # both references may denote the same face
            self._set_cluster(smaller_part, self._create_cluster(cluster, int(smaller_part[0])))
