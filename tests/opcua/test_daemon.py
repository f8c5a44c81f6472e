"""What an operator sees of OPC UA faults, through the real daemon."""

import asyncio
import time
from contextlib import closing
from fractions import Fraction

import numpy as np
import pytest

from benchmarks import opcua_load
from cmr_agent.adapters.model_store import ModelStore, Version
from cmr_agent.config.load import load_config
from cmr_agent.domain.detector_settings import DetectorSettings, samples_needed
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.windowing import healthy_runs
from tests.daemon.rig import Rig, readings, spec_of, stage_table
from tests.opcua.peer import node
from tests.support.processes import until


def configure(rig, tables):
    rig.path.write_text(f'[hmi]\nlisten = "127.0.0.1:{rig.port}"\n{tables}')
    rig.config = load_config(rig.path)


def source_table(endpoint, tags, keys):
    mapped = "".join(f"{name} = {value}\n" for name, value in tags.items())
    link = f'protocol = "opcua"\nendpoint = "{endpoint}"\nsecurity = "none"\n{keys}'
    return f"[sources.plc]\n{link}\n[sources.plc.tags]\n{mapped}"


@pytest.mark.asyncio(loop_scope="module")
async def test_a_stage_is_never_normal_while_blind_and_comes_back_unaided(peer, proxy, tmp_path):
    variables = {tag: await peer.add(tag, 1.0) for stage in "AB" for tag in spec_of(stage).tags if tag != "pumpB"}
    failed = set()

    async def run_pump():
        random = np.random.default_rng(1)
        while True:
            now = time.time_ns()
            for tag, value in zip(spec_of("A").tags, readings(random, 1)[:, 0].tolist(), strict=True):
                broken = tag in failed
                await peer.write(
                    variables[tag], None if broken else value, now, "BadSensorFailure" if broken else "Good"
                )
            await asyncio.sleep(0.05)

    def watch(rig):
        tags = {tag: f'"{node(tag)}"' for tag in [*variables, "pumpB"]}
        stages = stage_table("A", "threshold = 1e6") + stage_table("B")
        configure(rig, source_table(f"opc.tcp://127.0.0.1:{proxy.port}", tags, "timeout_s = 2") + stages)
        rig.calibrate("A")
        rig.start()
        rig.reach("monitoring")
        until(lambda: all(words in rig.stage("B").detail for words in ("pumpB", "BadNodeIdUnknown")))
        assert rig.stage("B").state == "no_data"

        failed.add("flowA")
        until(lambda: (stage := rig.stage()).state == "degraded" and "flowA" in stage.detail)
        failed.add("pumpA")
        until(lambda: (stage := rig.stage()).state == "no_data" and "BadSensorFailure" in stage.detail)
        failed.clear()
        rig.reach("monitoring")

        for fault in (proxy.stall, proxy.cut):
            gaps = rig.stage().gap_slots
            fault()
            until(lambda: (stage := rig.stage()).state == "no_data" and "plc" in stage.detail)
            until(lambda gaps=gaps: rig.stage().gap_slots > gaps + 20)
            proxy.restore()
            rig.reach("monitoring")
        assert rig.alarm() is None and len(peer.subscriptions) == 1
        rig.stop()

    pump = asyncio.create_task(run_pump())
    try:
        with closing(Rig(tmp_path)) as rig:
            await asyncio.to_thread(watch, rig)
    finally:
        pump.cancel()


def hum(channel, first_slot, count):
    slots = (first_slot + np.arange(count)) % 64000
    return np.sin(slots / 64000 * 2 * np.pi * 50 + channel) + np.random.default_rng(first_slot).normal(0, 0.05, count)


def speed(second, tags):
    return np.full(len(tags), 1450.0 + second % 2)


def test_three_channels_at_64_khz_and_a_slow_cause_reach_scores(tmp_path):
    from cmr_agent.models.fit import fit

    tags = {f"V{at}": f'{{ node = "{opcua_load.node(f"V{at}")}", rate_hz = 64000 }}' for at in range(3)}
    tags["T0"] = f'"{opcua_load.node("T0")}"'
    stage = '[stages.A]\ncauses = ["T0", "V0"]\neffects = ["V1", "V2"]\n'
    stage += 'period_s = "1/64000"\nwindow = 32768\nstride = 16384'
    with closing(Rig(tmp_path)) as rig, opcua_load.load_server(speed, hum) as endpoint:
        configure(rig, source_table(endpoint, tags, "timeout_s = 60\nlateness_s = 1") + stage)
        spec = rig.config.spec("A")
        count = samples_needed(spec)
        healthy = np.array([1450.0 + np.arange(count) // 64000 % 2, *(hum(at, 0, count) for at in range(3))])
        frame = Frame.of(spec.tags, Fraction(1, 64000), 0, healthy)
        model = fit(healthy_runs([frame], spec), spec, DetectorSettings(steps=2))
        ModelStore(rig.config.state_dir).add("A", model, Version(created=time.time_ns()))
        rig.start()
        until(lambda: rig.stage().windows_scored, 180)
        gaps = rig.stage().gap_slots
        rig.score_more(6)
        status = rig.status()
        assert np.isfinite(status.stages["A"].score) and status.stages["A"].gap_slots == gaps
        assert status.sources["plc"].lost_samples == status.stages["A"].held_values == 0
        rig.stop()
