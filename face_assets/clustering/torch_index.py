"""Exhaustive nearest neighbor search in torch: in float16 on a GPU, or in float32 without one."""

import threading

import torch

from face_assets.utils.arrays import FloatArray, IntArray

MAX_COSINES_PER_BATCH = 2**29  # 1 GiB in float16
GROUP_SIZE = 128  # consecutive embeddings that share one maximum


class TorchIndex:
    """An index with the `search` method of a faiss index. Any thread may call it."""

    def __init__(self, embeddings: FloatArray) -> None:
        tensor = torch.from_numpy(embeddings)
        if torch.cuda.is_available():
            tensor = tensor.to("cuda").half()
        self._row_count = len(tensor)
        padding_row_count = -self._row_count % GROUP_SIZE
        self._embeddings = torch.nn.functional.pad(tensor, (0, 0, 0, padding_row_count))
        self._lock = threading.Lock()

    def search(self, queries: FloatArray, neighbor_count: int) -> tuple[FloatArray, IntArray]:
        """Return cosines and rows, both of shape (query_count, neighbor_count)."""
        batch_size = MAX_COSINES_PER_BATCH // len(self._embeddings)
        with self._lock:
            tensor = torch.from_numpy(queries).to(self._embeddings.device)
            batches = torch.split(tensor.to(self._embeddings.dtype), batch_size)
            results = [self._find_top_neighbors(batch, neighbor_count) for batch in batches]
        cosines, rows = zip(*results, strict=True)
        return torch.cat(cosines).numpy(force=True), torch.cat(rows).numpy(force=True)

    def _find_top_neighbors(
        self, queries: torch.Tensor, neighbor_count: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The top k embeddings lie in the k groups with the highest maxima, which are cheap."""
        cosines = queries @ self._embeddings.T
        cosines[:, self._row_count :] = -torch.inf
        groups = cosines.view(len(queries), -1, GROUP_SIZE)
        top_group_count = min(neighbor_count, groups.shape[1])
        top_groups = groups.amax(dim=2).topk(top_group_count).indices
        candidate_cosines = groups.take_along_dim(top_groups[:, :, None], dim=1).flatten(1)
        top_cosines, columns = candidate_cosines.topk(neighbor_count)
        group_starts = top_groups.gather(1, columns // GROUP_SIZE) * GROUP_SIZE
        return top_cosines, group_starts + columns % GROUP_SIZE
