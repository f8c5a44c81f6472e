from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from cmr_agent.models import bank as bank_module
from cmr_agent.models.bank import Bank


def points(count, width=12, seed=0, directions=4):
    mixing, rng = np.random.default_rng(0).normal(size=(directions, width)), np.random.default_rng(seed)
    return (rng.normal(size=(count, directions)) @ mixing + 0.05 * rng.normal(size=(count, width))).astype(np.float32)


def true_distances(vectors, queries, k, metric="euclidean"):
    return np.sort(cdist(queries, np.unique(vectors, axis=0), metric), axis=1)[:, :k]


def recall(bank, vectors, queries, k):
    return (bank.distances(queries, k) <= true_distances(vectors, queries, k, bank.metric)[:, -1:] * 1.001).mean()


@given(
    count=st.integers(1, 2500),
    width=st.integers(3, 40),
    k=st.integers(1, 200),
    metric=st.sampled_from(["euclidean", "cosine"]),
    spread=st.sampled_from([1, 30]),
)
def test_exact_search_finds_the_true_neighbours(count, width, k, metric, spread):
    vectors, queries, k = points(count, width), spread * points(131, width, seed=1), min(k, count)
    found = Bank(vectors, metric, "exact").distances(queries, k)
    np.testing.assert_allclose(found, true_distances(vectors, queries, k, metric), rtol=1e-4, atol=1e-6)


def test_small_distances_survive_a_large_offset():
    vectors, queries = 1000 + points(500) / 100, 1000 + points(20, seed=1) / 100
    np.testing.assert_allclose(Bank(vectors).distances(queries, 3), true_distances(vectors, queries, 3), rtol=1e-5)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("k", [1, 10, 40])
def test_the_graph_keeps_its_recall_on_a_bank_full_of_duplicates(metric, k):
    distinct = points(3000)
    bank = Bank(np.vstack([distinct, np.repeat(distinct[:5], 2000, axis=0)]), metric, "hnsw")
    assert (len(bank), bank.index) == (3000, "hnsw")
    assert recall(bank, distinct, points(500, seed=1), k) >= 0.99


def test_auto_takes_the_graph_only_when_exact_search_has_much_to_read():
    assert Bank(points(50_000)).index == "exact"
    vectors = points(8000, width=128, directions=8)
    bank = Bank(vectors, k=5)
    assert bank.index == "hnsw"
    assert recall(bank, vectors, points(300, width=128, seed=1, directions=8), 5) >= 0.99


def test_a_graph_that_fails_its_recall_check_is_not_used(monkeypatch):
    monkeypatch.setattr(bank_module, "_WIDEST_SEARCH", 10)
    vectors = points(1500, width=64, directions=64)
    bank = Bank(vectors, index="hnsw")
    assert bank.index == "exact"
    assert recall(bank, vectors, points(50, width=64, seed=1, directions=64), 10) == 1


@pytest.mark.parametrize("index", ["exact", "hnsw"])
def test_results_do_not_depend_on_batch_thread_or_rebuilding(index):
    bank, queries = Bank(points(1500), index=index), points(300, seed=1)
    expected = bank.distances(queries, 5)
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(np.vstack(list(pool.map(lambda row: bank.distances([row], 5), queries))), expected)
    assert np.array_equal(Bank(bank.vectors, index=index).distances(queries, 5), expected)


@pytest.mark.parametrize("index", ["auto", "exact", "hnsw"])
def test_the_farthest_repeats_when_the_bank_is_smaller_than_k(index):
    bank = Bank([[0, 0], [-0.0, 0], [3, 4]], index=index)
    assert bank.distances([[0, 0]], 4).tolist() == [[0, 5, 5, 5]]
    assert bank.distances(np.empty((0, 2)), 4).shape == (0, 4)


@pytest.mark.parametrize("index", ["exact", "hnsw"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_query_that_is_not_finite_never_looks_close(index, metric):
    queries = points(3, seed=1)
    queries[0, 2], queries[1, 5] = np.nan, -np.inf
    found = Bank(points(400), metric, index).distances(queries, 3)
    assert np.isposinf(found[:2]).all()
    assert np.isfinite(found[2]).all()


@pytest.mark.parametrize("vectors", [np.empty((0, 3)), [1.0, 2.0], [[1.0, np.nan]]])
def test_an_empty_or_broken_bank_is_refused(vectors):
    with pytest.raises(ValueError, match="finite numbers"):
        Bank(vectors)


def test_queries_of_another_width_are_refused():
    with pytest.raises(ValueError, match=r"shaped \(n, 12\)"):
        Bank(points(10)).distances(points(1, width=11), 1)
