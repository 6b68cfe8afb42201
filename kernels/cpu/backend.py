"""The CPU back end."""

from mgsetup.kernels.cpu.gauge import CpuGauge
from mgsetup.kernels.cpu.measure import CpuMeasure
from mgsetup.kernels.cpu.mobius import CpuMobius
from mgsetup.kernels.cpu.staggered import CpuStaggered
from mgsetup.kernels.cpu.transfer import CpuTransfer
from mgsetup.kernels.cpu.wilson import CpuWilson


class CpuBackend(CpuTransfer, CpuGauge, CpuWilson, CpuStaggered, CpuMobius, CpuMeasure):
    """The `Backend` protocol on the cores of this process."""
