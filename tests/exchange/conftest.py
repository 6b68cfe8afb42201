from tests.storage.formats.conftest import path, sample_bytes, thin_slabs

__all__ = ["path", "sample_bytes", "thin_slabs"]
