"""Settings for the threads that torch starts."""

import os

SPINS = 20_000  # GNU OpenMP's default is 300,000


def spin_briefly() -> None:
    """After each operation, torch's threads spin while they wait for the next, on cores that lanes and loaders need.

    OpenMP reads this when torch is imported, so call it before. What the user has set stays.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(SPINS))
