"""On PYTHONPATH, registers the tests' action in workers and commands."""

import tests.actions.laplacian  # noqa: F401
