"""Times rivals in turns, so that a busy spell on the machine hits them all alike."""

import time


def race(rivals, *, rounds=5, least_s=0.02, clock=time.process_time):
    """Each one's best seconds a call. The first call of each, which may compile, is not counted."""
    best = dict.fromkeys(rivals, float("inf"))
    for run in rivals.values():
        run()
    for _ in range(rounds):
        for name, run in rivals.items():
            start, calls = clock(), 0
            while not calls or clock() - start < least_s:
                run()
                calls += 1
            best[name] = min(best[name], (clock() - start) / calls)
    return best
