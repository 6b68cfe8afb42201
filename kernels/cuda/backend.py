"""The CUDA back end, assembled from its parts."""

from mgsetup.kernels.cuda.galerkin import CudaGalerkin
from mgsetup.kernels.cuda.gauge import CudaGauge
from mgsetup.kernels.cuda.measure import CudaMeasure
from mgsetup.kernels.cuda.mobius import CudaMobius
from mgsetup.kernels.cuda.staggered import CudaStaggered
from mgsetup.kernels.cuda.stencil import CudaStencils
from mgsetup.kernels.cuda.transfer import CudaTransfers
from mgsetup.kernels.cuda.wilson import CudaWilson


class CudaBackend(
    CudaGauge,
    CudaWilson,
    CudaStaggered,
    CudaMobius,
    CudaTransfers,
    CudaStencils,
    CudaGalerkin,
    CudaMeasure,
):
    """See `Backend`."""
