"""The failures a user can meet. Each message names its cause."""


class InputError(ValueError):
    """Bad input: exit status 2, never retried."""


class NoResourcesError(InputError):
    """The machine or its batch system cannot take the work now. No configuration is to blame."""


class ComputationError(RuntimeError):
    """A failed computation or check: exit status 1."""


class DivergenceError(ComputationError):
    """An iteration grew or produced NaN. Another seed may succeed."""


class NotConvergedError(ComputationError):
    """A solve has missed its tolerance."""


class StoppedError(Exception):
    """The run was asked to stop, and all that it had computed is saved."""
