"""Logs go to standard error: readable on a terminal, JSON lines anywhere else."""

import logging
import os
import sys

import structlog

# They log every retry with a traceback; the adapters report the same once, in words.
_NOISY_LIBRARIES = ("asyncua", "pymodbus", "apprise")


def configure_logging() -> None:
    level = logging.getLevelNamesMapping().get(os.environ.get("CMR_AGENT_LOG", "").upper(), logging.INFO)
    stamped: list[structlog.typing.Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
    ]
    # Tracebacks stay plain, because the rich ones print local variables, secrets among them.
    rendered: list[structlog.typing.Processor] = (
        [structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)]
        if sys.stderr.isatty()
        else [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    )
    structlog.configure(
        processors=stamped + rendered,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=stamped,
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *rendered],
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    for name in _NOISY_LIBRARIES:
        logging.getLogger(name).setLevel(logging.WARNING if level == logging.DEBUG else logging.CRITICAL + 1)
