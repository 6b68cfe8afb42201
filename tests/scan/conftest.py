from tests.report.conftest import case, finished

__all__ = ["case", "finished"]
