"""Divides this machine's GPUs and cores among the set-ups that run at once."""

import os
import shutil
import subprocess

Environment = dict[str, str]


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them. Asking CUDA itself would take memory on each."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in listed.replace(" ", "").split(",") if name not in ("", "-1")]
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return [] if answer.returncode else answer.stdout.split()


def local_slots(at_once: int | None, ranks: int, gpus: list[str]) -> list[Environment]:
    """An environment for each set-up that may run at once. By default, each rank has a GPU."""
    count = at_once or max(1, len(gpus) // ranks)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = os.environ.get("NUMBA_NUM_THREADS", str(max(1, (cores or 1) // (count * ranks))))
    slots = [{"NUMBA_NUM_THREADS": threads} for _ in range(count)]
    for number, slot in enumerate(slots if gpus else ()):
        own = dict.fromkeys(gpus[(number * ranks + rank) % len(gpus)] for rank in range(ranks))
        slot["CUDA_VISIBLE_DEVICES"] = ",".join(own)
    return slots
