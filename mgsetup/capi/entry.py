"""Where calls from C arrive. No exception and no printed warning gets past here."""

import warnings
from importlib import import_module

from mgsetup.errors import NotConvergedError
from mgsetup.jobs.failure import describe

OK, FAILED, BAD_INPUT, NOT_CONVERGED = range(4)


def call(name: str, arguments: tuple[object, ...]) -> tuple[int, bytes]:
    """Runs `module.function` of this package. Gives a code, and its error or its warnings."""
    module, _, function = name.rpartition(".")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            getattr(import_module(f"{__package__}.{module}"), function)(*arguments)
            code, text = OK, "\n".join(str(each.message) for each in caught)
        except BaseException as error:  # A measurement's function may even call sys.exit.
            failure = describe(error)
            code = BAD_INPUT if failure.exit_status == BAD_INPUT else FAILED
            code = NOT_CONVERGED if isinstance(error, NotConvergedError) else code
            text = failure.message
    return code, text.encode(errors="backslashreplace").replace(b"\0", b"\\0")
