"""Every run tries the same examples. `PYG_LIB_TEST_EFFORT=50` tries 50 times as many."""

import os

from hypothesis import HealthCheck, settings

settings.register_profile(
    "pyg_lib",
    max_examples=25 * int(os.environ.get("PYG_LIB_TEST_EFFORT", "1")),
    derandomize=True,
    database=None,
    deadline=None,
    # The fixtures only choose a device, which holds for all examples.
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("pyg_lib")
