import hypothesis
import numpy as np
import pytest

import mxir
from mxir.devices import device

hypothesis.settings.register_profile(
    "mxir",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("mxir")


@pytest.fixture(scope="session", autouse=True)
def _check_every_kernel():
    """The default device looks for races in all tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device, "Simulator", lambda: mxir.Simulator(check=True))
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture(params=["gfx1100", "gfx1201"])
def target(request):
    """One chip of each family."""
    return request.param
