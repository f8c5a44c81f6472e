from benchmarks.kills import MOMENTS, run


def test_kills_lose_and_double_nothing(tmp_path):
    trial, audit = run(tmp_path, kills=len(MOMENTS) + 1, seed=0)
    assert trial.kills.keys() == MOMENTS.keys()
    assert all(committed and (lost, doubled) == (0, 0) for _, committed, lost, doubled in audit), audit
