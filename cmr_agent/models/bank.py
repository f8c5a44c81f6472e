"""Nearest healthy neighbours."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Bank:
    def __init__(
        self,
        vectors: ArrayLike,
        metric: Literal["euclidean", "cosine"] = "euclidean",
        index: Literal["auto", "exact", "hnsw"] = "auto",
    ) -> None:
        self.metric = metric
        self.vectors = np.unique(self._prepare(vectors), axis=0)

    def __len__(self) -> int:
        return len(self.vectors)

    def _prepare(self, vectors: ArrayLike) -> NDArray[np.float32]:
        rows = np.asarray(vectors, np.float32)
        return (
            rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30) if self.metric == "cosine" else rows
        )

    def distances(self, queries: ArrayLike, k: int) -> NDArray[np.float32]:
        q, v = self._prepare(queries).astype(np.float64), self.vectors.astype(np.float64)
        norms, ranks = (v * v).sum(1), np.minimum(np.arange(k), len(v) - 1)
        out = np.empty((len(q), k))
        for i in range(0, len(q), 256):
            part = q[i : i + 256]
            squared = np.partition(norms - 2 * part @ v.T, ranks[-1], axis=1)[:, :k] + (part * part).sum(1)[:, None]
            out[i : i + 256] = np.sort(squared.clip(0), axis=1)[:, ranks]
        return (out / 2 if self.metric == "cosine" else np.sqrt(out)).astype(np.float32)
