"""γx, γy, γz and γt of each code, as its source states them."""

import numpy as np


def _matrices(*texts):
    rows = [[row.replace("i", "j").split() for row in text.split(";")] for text in texts]
    return np.array([[[complex(entry) for entry in row] for row in matrix] for matrix in rows])


DEGRAND_ROSSI = _matrices(
    "0 0 0 i; 0 0 i 0; 0 -i 0 0; -i 0 0 0",
    "0 0 0 -1; 0 0 1 0; 0 1 0 0; -1 0 0 0",
    "0 0 i 0; 0 0 0 -i; -i 0 0 0; 0 i 0 0",
    "0 0 1 0; 0 0 0 1; 1 0 0 0; 0 1 0 0",
)
FORKS = {
    "sbacchio": _matrices(
        "0 0 0 i; 0 0 i 0; 0 -i 0 0; -i 0 0 0",
        "0 0 0 -1; 0 0 1 0; 0 1 0 0; -1 0 0 0",
        "0 0 -i 0; 0 0 0 i; i 0 0 0; 0 -i 0 0",
        "0 0 -1 0; 0 0 0 -1; -1 0 0 0; 0 -1 0 0",
    ),
    "mrottmann": _matrices(
        "0 0 -i 0; 0 0 0 i; i 0 0 0; 0 -i 0 0",
        "0 0 0 -1; 0 0 1 0; 0 1 0 0; -1 0 0 0",
        "0 0 0 -i; 0 0 -i 0; 0 i 0 0; i 0 0 0",
        "0 0 -1 0; 0 0 0 -1; -1 0 0 0; 0 -1 0 0",
    ),
}
