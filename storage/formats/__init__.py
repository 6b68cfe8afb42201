"""Gauge and vector files, ours and other codes'. Sizes and positions are always (x, y, z, t)."""

from mgsetup.storage.errors import TruncatedError
from mgsetup.storage.formats.detect import open_gauge
from mgsetup.storage.formats.gauge_file import GaugeFile
from mgsetup.storage.formats.measure import Survey, survey, time_slices
from mgsetup.storage.formats.quda_vectors import (
    QudaVectorFile,
    open_quda_vectors,
    quda_file_name,
    write_quda_vectors,
)
from mgsetup.storage.formats.write import WRITABLE_FORMATS, write_gauge

__all__ = [
    "WRITABLE_FORMATS",
    "GaugeFile",
    "QudaVectorFile",
    "Survey",
    "TruncatedError",
    "open_gauge",
    "open_quda_vectors",
    "quda_file_name",
    "survey",
    "time_slices",
    "write_gauge",
    "write_quda_vectors",
]
