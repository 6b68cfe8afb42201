"""A flow of your own: look at the fine level's vectors, and go on only if they are good.

python own_flow.py setup.toml [LIMIT]

Whatever it leaves undone, `mgsetup run setup.toml` finishes.
"""

import sys

from prefect import flow, task

import mgsetup
from mgsetup.config_file import load_setup
from mgsetup.flows import tasks


@task
def near_enough(ratios: list[float], limit: float) -> bool:
    print(f"|Mv| / |v| reaches {max(ratios):.3f}")
    return max(ratios) <= limit


@flow(log_prints=True)
def careful_setup(file: str, limit: float = 0.5) -> int | None:
    """Returns the iterations of the verifying solve, if it gets that far."""
    with mgsetup.open_session(load_setup(file)) as session:
        tasks.load_gauge(session)
        tasks.extract_ghosts(session)
        vectors = tasks.generate_null_vectors(session, 0)
        if not near_enough(vectors.figures["residual_ratios"], limit):
            return None
        return tasks.verify(session).figures["iterations"]


if __name__ == "__main__":
    print("iterations:", careful_setup(sys.argv[1], *map(float, sys.argv[2:])))
