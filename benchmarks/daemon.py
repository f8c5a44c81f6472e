"""The whole daemon on one core with storage on: how much it holds, and how soon an alarm is stored.

python -m benchmarks.daemon                 # the three standard loads
python -m benchmarks.daemon --stages 1200   # 50 tags at 1 Hz in each
python -m benchmarks.daemon --machines 24   # three 64 kHz channels in each
"""

import argparse
import os
import tempfile
import time
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import psutil
import tomli_w
from sqlalchemy import select

from benchmarks.opcua_load import RATE_HZ, load_server, node
from cmr_agent.adapters.model_store import ModelStore, Version
from cmr_agent.adapters.storage import Storage
from cmr_agent.adapters.storage.tables import journal_rows
from cmr_agent.agent.current import current_status
from cmr_agent.config.load import load_config
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.windowing import healthy_runs
from tests.plant.processes import started
from tests.support.processes import free_port, until

TAGS, CAUSES = 50, 10
TABLE_S = 20  # of 64 kHz signal, played in a loop


def process_values(second, tags, fault_at=np.inf):
    """Each effect follows one cause of its stage. From `fault_at` on, one effect in every stage reads high."""
    row, noise = tags % TAGS, np.random.default_rng([int(second), int(tags[0])]).normal(0, 0.05, len(tags))
    cause = np.sin(second / (3 + row % CAUSES)) + np.sin(second / (17.3 + row % CAUSES))
    return np.where(row < CAUSES, cause, 2 * cause + noise + 3 * (row == CAUSES) * (second >= fault_at))


@cache
def machine_table():
    time_s, noise = (
        np.arange(TABLE_S * RATE_HZ) / RATE_HZ,
        np.random.default_rng(0).normal(0, 0.05, (3, TABLE_S * RATE_HZ)),
    )
    currents = np.sin(2 * np.pi * 50 * time_s + np.array([[0], [2.1]]))
    return (np.vstack([currents, currents[0] * currents[1]]) + noise).astype(np.float32)


def machine_values(channel, first_slot, count, fault_at=np.inf):
    """From `fault_at` on, the vibration is faulty for one second in every five."""
    values = machine_table()[channel % 3, np.arange(first_slot, first_slot + count) % (TABLE_S * RATE_HZ)]
    second = first_slot / RATE_HZ
    return 3 * values if channel % 3 == 2 and second >= fault_at and second % 5 < 1 else values


@dataclass(frozen=True)
class Load:
    count: int
    fast: bool

    @property
    def label(self):
        return (
            f"{self.count} × 3 channels at 64 kHz"
            if self.fast
            else f"{self.count * TAGS:,} tags in {self.count} stages"
        )

    def document(self, endpoint):
        width, causes = (3, 2) if self.fast else (TAGS, CAUSES)
        names = [f"{'V' if self.fast else 'T'}{number}" for number in range(self.count * width)]
        tags = {name: {"node": node(name), "rate_hz": RATE_HZ} if self.fast else node(name) for name in names}
        # The slow stages' window is a quarter of the default, which makes a short run and four times the windows.
        shape = {"period_s": f"1/{RATE_HZ}", "window": 32768, "stride": 16384} if self.fast else {"window": 64}
        stages = {
            f"S{number}": {"causes": own[:causes], "effects": own[causes:], **shape}
            for number, own in enumerate(np.reshape(names, (-1, width)).tolist())
        }
        source = {"protocol": "opcua", "endpoint": endpoint, "security": "none", "tags": tags}
        return {"hmi": {"listen": f"127.0.0.1:{free_port()}"}, "sources": {"plant": source}, "stages": stages}

    def healthy(self):
        if self.fast:
            return machine_table().astype(float)
        return np.transpose([process_values(second, np.arange(TAGS)) for second in range(20_000)])


def install_models(config, load, fitted):
    """The stages are alike, so one model is fitted and stored under every stage's tags. Each is loaded on its own."""
    from cmr_agent.models.fit import fit
    from cmr_agent.models.model import read_model
    from cmr_agent.models.packing import pack

    spec, store = config.spec("S0"), ModelStore(config.state_dir)
    if load.fast not in fitted:
        runs = healthy_runs([Frame.of(spec.tags, spec.period, 0, load.healthy())], spec)
        fitted[load.fast] = read_model(fit(runs, spec, replace(config.detector, steps=60)))
    model = fitted[load.fast]
    for name in config.stages:
        renamed = replace(model, learned=replace(model.learned, spec=config.spec(name)))
        store.add(name, pack(renamed), Version(created=time.time_ns()))


def alarm_delays(config, until_s):
    """Seconds from each announcing window's last sample until its journal entry can be read from the database."""
    seen = {}
    with Storage(config) as storage:
        while time.time() < until_s:
            time.sleep(0.01)
            with storage.database.reading() as connection:
                ids = connection.scalars(select(journal_rows.c.id)).all()
            seen = dict.fromkeys(ids, time.time_ns()) | seen
        announced = [entry for entry in storage.history.all_entries() if entry.announces and entry.id in seen]
    return np.array([(seen[e.id] - e.alarm.explanation.end) / 1e9 for e in announced if e.alarm.explanation])


def measure(load, folder, fitted):
    path, cores = folder / "cmr-agent.toml", sorted(os.sched_getaffinity(0))
    path.write_text(tomli_w.dumps(load.document("opc.tcp://127.0.0.1:1")))
    install_models(load_config(path), load, fitted)
    fault_at = time.time() + (30 if load.fast else 90 + load.count / 20)
    signals = {
        "scalars": partial(process_values, fault_at=fault_at),
        "blocks": partial(machine_values, fault_at=fault_at),
    }
    os.sched_setaffinity(0, cores[:1])
    with load_server(**signals) as endpoint:
        path.write_text(tomli_w.dumps(load.document(endpoint)))
        config, pinned = load_config(path), partial(os.sched_setaffinity, 0, cores[-1:])
        with started(folder / "daemon.log", "run", "--config", path, preexec_fn=pinned) as daemon:
            until((config.state_dir / "control.sock").exists, timeout=600)
            until(lambda: all(stage.slots for stage in current_status(config).stages.values()), 300, interval=1)
            process = psutil.Process(daemon.pid)
            began, used = time.monotonic(), sum(process.cpu_times()[:2])
            delays = alarm_delays(config, max(fault_at, time.time()) + 50)
            share = (sum(process.cpu_times()[:2]) - used) / (time.monotonic() - began)
            status = current_status(config)
            peak_kb = int(Path(f"/proc/{daemon.pid}/status").read_text().partition("VmHWM:")[2].split()[0])
    os.sched_setaffinity(0, cores)
    stages = status.stages.values()
    lost = sum(stage.gap_slots + stage.windows_skipped for stage in stages) + status.storage.dropped_samples
    lateness = config.sources["plant"].lateness_s
    delay = " / ".join(f"{ms:.0f}" for ms in np.quantile(delays - lateness, [0.5, 0.99]) * 1000) if len(delays) else "-"
    scored = sum(stage.windows_scored for stage in stages)
    return f"| {load.label} | {share:.0%} | {peak_kb / 1024:.0f} | {scored} | {lost} | {len(delays)} | {delay} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--stages", type=int, nargs="*", default=[])
    parser.add_argument("--machines", type=int, nargs="*", default=[])
    asked, fitted = parser.parse_args(), {}
    loads = [Load(count, True) for count in asked.machines] + [Load(count, False) for count in asked.stages]
    print("| load | of one core | peak MB | windows | lost or skipped | alarms | ms to stored, median / p99 |")
    print("|---|---|---|---|---|---|---|")
    for load in loads or [Load(1, True), Load(8, True), Load(400, False)]:
        with tempfile.TemporaryDirectory(prefix="cmr-daemon-") as folder:
            print(measure(load, Path(folder), fitted), flush=True)


if __name__ == "__main__":
    main()
