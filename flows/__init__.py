"""Prefect's part: `setup` is the pipeline, made of the `tasks`, and `ensemble` runs it for many."""

import gc
import logging
import os

# Prefect reads these as it is imported. The user's own environment wins.
for _name, _value in {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "120",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    # Relative, so that the UI finds its API on any port, and at the far end of an SSH tunnel.
    "PREFECT_UI_API_URL": "/api",
}.items():
    os.environ.setdefault(_name, _value)


def quieten_prefect() -> None:
    """For a command, before Prefect is imported. Its logs go to the server, not among our lines."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_INTERNAL_LOGGING_LEVEL", "CRITICAL")
    logging.raiseExceptions = False  # Or each log that a dead server misses prints a traceback.
    gc.set_threshold(200_000)  # Collecting garbage while Prefect loads costs a second.
