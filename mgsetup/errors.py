"""The failures a user can meet. Each message names its cause."""


class InputError(ValueError):
    """Bad input: exit status 2, never retried."""


class NoResourcesError(InputError):
    """The machine or its batch system cannot take the work now. No configuration is to blame."""


class ComputationError(RuntimeError):
    """A failed computation or check: exit status 1."""


class NumericalError(ComputationError):
    """The method has failed on this operator, on all ranks alike. Another method may succeed."""


class DivergenceError(NumericalError):
    """An iteration grew or produced NaN. Another seed may succeed."""


class NotConvergedError(NumericalError):
    """A solve has missed its tolerance."""


class StoppedError(Exception):
    """The run was asked to stop, and all that it had computed is saved."""
