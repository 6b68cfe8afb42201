"""Prefect flows, schedules and launchers.

`launchers` and `follower` start a job and watch it without Prefect. `setup` is the flow of one
set-up, `environment` finds or embeds a server, and `observer` records a job of `mgsetup run`.
"""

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
