"""Bank search beside scikit-learn's exact search and plain hnswlib, on one thread.

hnswlib has its default graph and the narrowest search that reaches a recall of 0.99 on the timed queries themselves.
`--large` adds a million vectors, whose two graphs take several minutes to build.
"""

import argparse
from functools import partial

import hnswlib
import numpy as np
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

from benchmarks.race import race
from cmr_agent.models.bank import Bank

WIDTH, K, QUERIES = 32, 5, 1000


def embeddings(count, seed):
    """Like a plant's: a few operating modes, each varying in a few directions, and noise."""
    plant, rng = np.random.default_rng(0), np.random.default_rng(seed)
    centres, directions = 3 * plant.normal(size=(8, WIDTH)), plant.normal(size=(8, WIDTH))
    points = centres[rng.integers(8, size=count)] + np.tanh(rng.normal(size=(count, 8)) @ directions / 3)
    return (points + 0.05 * rng.normal(size=points.shape)).astype(np.float32)


def recall(found, true):
    return (found <= true[:, -1:] * 1.0001).mean()


def plain_hnswlib(vectors, queries, true):
    index = hnswlib.Index("l2", WIDTH)
    index.init_index(len(vectors))
    index.set_num_threads(1)
    index.add_items(vectors)
    for breadth in range(K, 2000):
        index.set_ef(breadth)
        if recall(np.sqrt(index.knn_query(queries, K)[1]), true) >= 0.99:
            break
    return lambda rows: np.sqrt(index.knn_query(rows, K)[1])


def one_by_one(search, queries):
    for row in queries[:, None]:
        search(row)


def compare(size):
    vectors, queries = embeddings(size, 1), embeddings(QUERIES, 2)
    exact, bank = NearestNeighbors(n_neighbors=K, algorithm="brute").fit(vectors), Bank(vectors, k=K)
    true = exact.kneighbors(queries)[0]
    ours, graph = partial(bank.distances, k=K), plain_hnswlib(vectors, queries, true)
    for batch, run in ((1, one_by_one), (QUERIES, lambda search, rows: search(rows))):
        few = queries[:20] if batch == 1 else queries  # scikit-learn takes milliseconds for each call
        seconds = race(
            {
                "ours": partial(run, ours, queries),
                "hnswlib": partial(run, graph, queries),
                "scikit-learn": partial(run, exact.kneighbors, few),
            }
        )
        us, hnsw = seconds["ours"] / QUERIES * 1e6, seconds["hnswlib"] / QUERIES * 1e6
        brute = seconds["scikit-learn"] / len(few) * 1e6
        print(
            f"| {size:,} | {batch} | {bank.index} | {recall(ours(queries), true):.3f} | {us:.1f} | {brute:.1f} "
            f"| {hnsw:.1f} | {min(brute, hnsw) / us:.2f}x |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true")
    sizes = [1_000, 10_000, 30_000, 100_000] + [1_000_000] * parser.parse_args().large
    print(f"Bank search, µs a query ({WIDTH} dimensions, k = {K})\n")
    print("| vectors | queries a call | index | recall | ours | scikit-learn | hnswlib | against the better |")
    print("|--:|--:|---|--:|--:|--:|--:|--:|")
    with threadpool_limits(1):
        for size in sizes:
            compare(size)


if __name__ == "__main__":
    main()
