"""The host's memory, whatever the back end."""

import psutil

from mgsetup.kernels.cpu.allowance import allowances


def free_host_bytes() -> int:
    return min([psutil.virtual_memory().available, *allowances()])
