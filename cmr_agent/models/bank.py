"""A bank of healthy vectors, and the distances from new ones to their nearest neighbours in it."""

from typing import Literal

import hnswlib
import numpy as np
from numpy.typing import ArrayLike

from cmr_agent.models.exact_search import ExactSearch
from cmr_agent.models.simd import Table

Metric = Literal["euclidean", "cosine"]
Index = Literal["auto", "exact", "hnsw"]

# Measured costs, in numbers that exact search gets through in the same time. They are constants and not timed at
# build, so that every process picks the same index and gives the same scores.
_EXACT_UP_TO = 250_000
_COST_PER_CANDIDATE = 10_000

_RECALL = 0.994  # on a sample, to leave a margin over the 0.99 that is promised
_PROBES = 2000
_WIDEST_SEARCH = 1024


class Bank:
    """Immutable, so threads may share it. Duplicates are dropped: a steady plant makes many, and they mislead HNSW.

    `k` is the usual number of neighbours, at which recall is checked. A graph that fails the check is not used,
    whatever was asked for; `index` and `recall` tell the outcome.
    """

    def __init__(self, vectors: ArrayLike, metric: Metric = "euclidean", index: Index = "auto", *, k: int = 10) -> None:
        if metric not in ("euclidean", "cosine") or index not in ("auto", "exact", "hnsw") or k < 1:
            raise ValueError("A bank's metric is euclidean or cosine, its index auto, exact or hnsw, and k at least 1.")
        self.metric = metric
        rows = np.asarray(vectors, np.float32)
        if rows.ndim != 2 or not rows.size or not np.isfinite(rows).all():
            raise ValueError(f"A bank needs a table of finite numbers with at least one row, not this {rows.shape}.")
        rows = _distinct(self._normalised(rows))
        self._count, self._width = rows.shape
        self._exact = ExactSearch(rows)
        self._graph: _Graph | None = None
        widest = 0 if index == "exact" else _WIDEST_SEARCH
        if index == "auto":
            work = self._exact.work(rows[:100], k + 1)
            widest = min(widest, work // _COST_PER_CANDIDATE) if work > _EXACT_UP_TO else 0
        if widest >= k and len(rows) > 2 * k:
            graph = _Graph(rows, k, widest)
            self._graph = graph if graph.recall >= _RECALL else None

    def __len__(self) -> int:
        return int(self._count)

    @property
    def index(self) -> Literal["exact", "hnsw"]:
        return "hnsw" if self._graph else "exact"

    @property
    def recall(self) -> float:
        return self._graph.recall if self._graph else 1.0

    @property
    def vectors(self) -> Table:
        """The distinct vectors, from which an equal bank can be built."""
        return self._exact.vectors()

    def distances(self, queries: ArrayLike, k: int) -> Table:
        """Shaped (query, k), nearest first. Cosine distance is 1 - cos. Past the bank's size the farthest repeats.

        A query that is not finite is infinitely far from everything.
        """
        rows = np.ascontiguousarray(queries, np.float32)
        if rows.ndim != 2 or rows.shape[1] != self._width or k < 1:
            raise ValueError(f"Expected queries shaped (n, {self._width}) and k >= 1, got {rows.shape} and {k}.")
        rows, found = self._normalised(rows), min(k, self._count)
        squared = self._graph.squared_distances(rows, found) if self._graph else None
        if squared is None:
            squared = self._exact.squared_distances(rows, found)
        if found < k:
            squared = np.pad(squared, ((0, 0), (0, k - found)), mode="edge")
        return squared * np.float32(0.5) if self.metric == "cosine" else np.sqrt(squared)

    def _normalised(self, rows: Table) -> Table:
        if self.metric != "cosine":
            return rows
        lengths = np.sqrt(np.square(rows, dtype=np.float64).sum(axis=1, keepdims=True))
        with np.errstate(invalid="ignore"):
            return np.asarray(rows / np.where(lengths > 0, lengths, 1), np.float32)


def _distinct(rows: Table) -> Table:
    """In a shuffled order that does not depend on the given one."""
    rows = np.add(rows, np.float32(0), order="C")  # -0.0 becomes 0.0
    _, first = np.unique(rows.view(f"V{rows.shape[1] * 4}").ravel(), return_index=True)
    return rows.take(np.random.default_rng(0).permutation(first), axis=0)


class _Graph:
    """HNSW with the narrowest search that finds the neighbours of vectors that it has not been given yet."""

    def __init__(self, rows: Table, k: int, widest: int) -> None:
        held = max(1, min(_PROBES, len(rows) // 10))
        probes, rest = rows[:held], rows[held:]
        self._index = hnswlib.Index("l2", rows.shape[1])
        self._index.init_index(len(rows), M=12, ef_construction=200, random_seed=0)
        self._index.set_num_threads(1)  # with more, the graph differs from one build to the next
        self._index.add_items(rest)
        farthest = ExactSearch(rest).squared_distances(probes, k)[:, -1:] * (1 + 1e-5)
        self._k, self._breadth, self.recall = k, k, 0.0
        while self._breadth <= widest:
            self._index.set_ef(self._breadth)
            found = self.squared_distances(probes, k)
            self.recall = 0.0 if found is None else float((found <= farthest).mean())
            if self.recall >= _RECALL:
                break
            self._breadth += max(2, self._breadth // 8)
        self._index.add_items(probes)

    def squared_distances(self, queries: Table, k: int) -> Table | None:
        """None where the graph cannot answer."""
        # Asking for more neighbours widens one search without changing a setting that threads share.
        wanted = k if k <= self._k else self._breadth * k // self._k
        try:
            squared: Table = self._index.knn_query(queries, wanted)[1][:, :k]
        except RuntimeError:  # it reached fewer than that
            return None
        return np.fmin(squared, np.inf, out=squared)  # NaN becomes inf
