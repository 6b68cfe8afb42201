"""Small set-ups for the library's tests, and their slow twins."""

import numpy as np

from tests.reference.gauge import gaussian, random_links
from tests.reference.wilson import apply_m

DIMS = (4, 4, 4, 8)
LINKS = random_links(DIMS, 1, 0.3)
OTHER_LINKS = random_links(DIMS, 1, 0.33)
ACTION = {"kappa": 0.12, "csw": 1.3, "mu": 0.05}
LEVELS = [{"block": [2, 2, 2, 2], "vectors": 4}, {"block": [1, 1, 1, 2], "vectors": 3}]
SETTINGS = {"action": ACTION, "level": LEVELS}
SOURCES = gaussian((3, *DIMS[::-1], 4, 3), 2)


def twin_d(fields, links=LINKS, **changes):
    """D of a batch."""
    settings = {**ACTION, **changes}
    csw = settings.pop("csw")
    image = apply_m(links, np.moveaxis(fields, 0, 4), csw_space=csw, csw_time=csw, **settings)
    return np.moveaxis(image, 4, 0) / (2 * settings["kappa"])


def twin_d_dagger(fields, mu=ACTION["mu"], mu_odd_shift=0, **changes):
    gamma5 = np.array([1, 1, -1, -1])[:, None]
    return gamma5 * twin_d(gamma5 * fields, mu=-mu, mu_odd_shift=-mu_odd_shift, **changes)


def residuals(images, sources):
    rows = len(sources), -1
    return np.linalg.norm((images - sources).reshape(rows), axis=1) / np.linalg.norm(
        sources.reshape(rows), axis=1
    )
