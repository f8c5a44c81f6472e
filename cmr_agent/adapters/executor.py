"""Where heavy work runs: local processes at low priority, or a Dask cluster."""

import os
import signal
import ssl
import threading
import time
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import loky
import structlog

from cmr_agent.config.compute import ComputeSettings
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.time import spoken

_IDLE_S = 10
_GLANCE_S = 0.2


log = structlog.get_logger()


def open_executor(settings: ComputeSettings | None = None) -> AbstractContextManager[Executor]:
    """An executor for one piece of work. Leaving the block ends whatever still runs.

    Entering it blocks while a cluster is reached. A lost worker or cluster leaves it as a UserError.
    """
    settings = settings or ComputeSettings()
    return _cluster(settings) if settings.cluster else _local(settings)


def result_of[T](future: Future[T], timeout_s: float, stop: threading.Event | None = None) -> T:
    """Waits for a job, but not for ever, and not once `stop` is set."""
    deadline = time.monotonic() + timeout_s
    while not wait([future], _GLANCE_S).done:
        if stop and stop.is_set():
            raise UserError("The job was stopped.")
        if time.monotonic() > deadline:
            raise UserError(f"The job took over {spoken(timeout_s)}. Raise refit.timeout_s, or check its workers.")
    return future.result()


@contextmanager
def _local(settings: ComputeSettings) -> Iterator[Executor]:
    # One core is left for monitoring, and threads do not spin: on a busy machine that made a fit many times slower.
    threads = os.environ.get("OMP_NUM_THREADS") or str(max((loky.cpu_count(True) - 1) // settings.workers, 1))
    pool = loky.ProcessPoolExecutor(
        settings.workers,
        timeout=_IDLE_S,
        initializer=_become_worker,
        initargs=(os.getpid(), settings.nice),
        env={"OMP_NUM_THREADS": threads, "OPENBLAS_NUM_THREADS": threads, "OMP_WAIT_POLICY": "PASSIVE"},
    )
    try:
        yield pool
    except BrokenExecutor as error:
        raise UserError(
            "The worker process died, most likely for lack of memory. Free some, use less data, or set compute.cluster."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


def _become_worker(parent: int, nice: int) -> None:
    os.nice(nice)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(OSError):
        # Short of memory, the kernel should take the training and spare the monitoring.
        Path("/proc/self/oom_score_adj").write_text("800")
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


@contextmanager
def _cluster(settings: ComputeSettings) -> Iterator[Executor]:
    try:
        import dask
        from distributed import Client, KilledWorker, Security
    except ImportError:
        raise UserError("compute.cluster needs Dask. Install it with `pip install distributed`.") from None
    files = {
        "tls_ca_file": settings.ca_file,
        "tls_client_cert": settings.cert_file,
        "tls_client_key": settings.key_file,
    }
    for path in filter(None, files.values()):
        if not os.access(path, os.R_OK):
            raise UserError(f"Cannot read {path}, which [compute] names.")
    paths = {key: str(path) for key, path in files.items() if path}
    try:
        security = Security(require_encryption=bool(paths), **paths)
        client = Client(settings.cluster, security=security, timeout=settings.connect_timeout_s, set_as_default=False)
    except (OSError, ValueError, ssl.SSLError) as error:
        raise UserError(
            f"Cannot use the Dask cluster at {settings.cluster}: {error.__cause__ or error}. "
            "Check the address and certificates under [compute], or remove compute.cluster to work locally."
        ) from None
    try:
        if not client.nthreads():
            log.warning("the cluster has no workers yet, so the job waits", cluster=settings.cluster)
        # A job's data is its arguments, by design.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "10GB"}):
            yield client.get_executor(pure=False)
    except KilledWorker as error:
        raise UserError(f"The job killed every worker of {settings.cluster} that took it; see their logs.") from error
    except CancelledError as error:
        raise UserError(f"The link to the Dask cluster at {settings.cluster} was lost. Try again.") from error
    finally:
        client.close()
