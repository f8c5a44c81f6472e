"""Runs the speed benchmarks, each in a process of its own, and prints their tables. Run it on a quiet machine."""

import subprocess
import sys

BENCHMARKS = ("mamba --compile", "bank --large", "opcua", "modbus", "storage", "files", "hmi", "fleet", "daemon")

failed = []
for benchmark in BENCHMARKS:
    print(f"\n## {benchmark}\n", flush=True)
    if subprocess.run([sys.executable, "-m", *f"benchmarks.{benchmark}".split()], check=False).returncode:
        failed.append(benchmark)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
