from tests.pipeline.conftest import case

__all__ = ["case"]
