"""Client processor time for each notification and each array sample, beside node-opcua and stock asyncua.

One server feeds each client in turn, and each client is a process of its own. The peers only count what
they are given; ours also corrects the times, checks continuity and builds the batches.
"""

import asyncio
import json
import logging
import subprocess
import sys
import tempfile
import time
from contextlib import aclosing
from fractions import Fraction
from pathlib import Path

from benchmarks.opcua_load import NAMESPACE, RATE_HZ, load_server
from tests.peers import node
from tests.support.processes import until

LOADS = {
    "notification, 20,000 tags at 1 Hz": {"prefix": "T", "count": 20_000, "publishMs": 200},
    "array sample, 24 channels at 64 kHz": {"prefix": "V", "count": 24, "publishMs": 200},
}
TIMING = {"settleMs": 1500, "watchMs": 5000}
QUEUE = 20
CLIENTS = ("ours", "node-opcua", "stock")


class Meter:
    def __init__(self):
        self.values = 0

    async def read(self):
        await asyncio.sleep(TIMING["settleMs"] / 1000)
        self.values, started = 0, time.process_time()
        await asyncio.sleep(TIMING["watchMs"] / 1000)
        return {"values": self.values, "seconds": time.process_time() - started}

    def datachange_notification(self, node, value, data):
        self.values += len(value) if isinstance(value, list) else 1


async def ours(endpoint, folder, names, load):
    from cmr_agent.adapters.opcua.source import OpcUaSource
    from cmr_agent.config.opcua import OpcUaSettings

    blocks = {"rate_hz": RATE_HZ} if load["prefix"] == "V" else {}
    settings = OpcUaSettings(
        protocol="opcua",
        endpoint=endpoint,
        security="none",
        publish_interval_s=load["publishMs"] / 1000,
        sampling_interval_s=0,
        queue_size=QUEUE,
        timeout_s=60,
        tags={name: {"node": f"nsu={NAMESPACE};s={name}"} | blocks for name in names},
    )
    source, meter = OpcUaSource("plc", settings, dict.fromkeys(names, Fraction(1)), Path(folder)), Meter()

    async def collect():
        async with aclosing(source.batches()) as batches:
            async for batch in batches:
                meter.values += len(batch)

    task = asyncio.create_task(collect())
    while not (meter.values and source.status.units):  # reading the units is the last of the one-off work
        await asyncio.sleep(0.2)
    result = await meter.read()
    task.cancel()
    await asyncio.wait([task])
    return result


async def stock(endpoint, folder, names, load):
    from asyncua import Client, ua

    meter = Meter()
    async with Client(endpoint, timeout=60) as client:
        index = await client.get_namespace_index(NAMESPACE)
        nodes = [client.get_node(ua.NodeId(name, index)) for name in names]
        subscription = await client.create_subscription(load["publishMs"], meter)
        for at in range(0, len(nodes), 500):
            await subscription.subscribe_data_change_many(nodes[at : at + 500], queuesize=QUEUE, sampling_interval=0)
        return await meter.read()


def measure(client, endpoint, folder, load):
    """Seconds for each value, and values a second."""
    if client == "node-opcua":
        options = {"endpoint": endpoint, "folder": f"{folder}/client", "namespace": NAMESPACE, "measure": load | TIMING}
        with node.running("client.js", **options) as process:
            (result,) = until(lambda: node.said(process), 180)
            process.wait(60)
    else:
        command = [sys.executable, "-m", "benchmarks.opcua", client, endpoint, folder, json.dumps(load)]
        result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=180).stdout)
    return result["seconds"] / result["values"], result["values"] / TIMING["watchMs"] * 1000


def main():
    if not node.installed():
        sys.exit(f"node-opcua is not installed. Run: {node.INSTALL}")
    print("| client CPU for each | cmr-agent | node-opcua | asyncua | against the faster | values a second |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, load_server() as endpoint:
        for title, load in LOADS.items():
            costs, rates = zip(*(measure(each, endpoint, folder, load) for each in CLIENTS), strict=True)
            cells = [f"{cost * 1e9:,.1f} ns" for cost in costs]
            cells += [f"{min(costs[1:]) / costs[0]:.1f}x", " / ".join(f"{rate:,.0f}" for rate in rates)]
            print(f"| {title} | {' | '.join(cells)} |", flush=True)


def run_client(client, endpoint, folder, load):
    import structlog

    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
    logging.disable()
    load = json.loads(load)
    names = [f"{load['prefix']}{at}" for at in range(load["count"])]
    print(json.dumps(asyncio.run({"ours": ours, "stock": stock}[client](endpoint, folder, names, load))))


if __name__ == "__main__":
    run_client(*sys.argv[1:]) if sys.argv[1:] else main()
