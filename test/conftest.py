import os
import re
import sys
import tempfile
import types

import pytest

pytest_plugins = ["common_fixtures"]


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="two Radeon chips, and no slow tests")
    parser.addoption(
        "--device",
        default="sim",
        help="where the numeric tests run their kernels: sim (the default), hip or hip:N",
    )
    parser.addoption(
        "--stand-in",
        metavar="CHIP",
        help="try --device hip on the stand-in runtime, with this chip",
    )


def pytest_collection_modifyitems(config, items):
    """`--quick` keeps the tests that are not slow, and whose parameters name no third chip."""
    if not config.getoption("quick"):
        return
    from chips import RADEON

    from mxir.dialects.hardware.targets import TARGETS

    def is_quick(item):
        words = re.findall(r"\w+(?:-generic)?", item.name.removeprefix(item.originalname))
        chips = TARGETS.keys() & set(words)
        return chips <= set(RADEON) and not item.get_closest_marker("slow")

    config.hook.pytest_deselected(items=[x for x in items if not is_quick(x)])
    items[:] = filter(is_quick, items)


def pytest_configure(config):
    """A run has one kernel cache of its own, which its workers and commands inherit."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="mxir-cache-")
        config.add_cleanup(folder.cleanup)
        os.environ["MXIR_CACHE_DIR"] = folder.name
        os.environ.pop("MXIR_CACHE_MAX_BYTES", None)
    if config.getoption("device") == "sim":
        os.environ["HIP_VISIBLE_DEVICES"] = "-1"  # so that the default device is the simulator too
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    else:
        from card import Card

        config.pluginmanager.register(Card(config))


@pytest.fixture
def cuda(monkeypatch):
    """A CUDA driver with one H100, which mxir finds."""
    from cuda_stand_in import StandIn, driver

    from mxir.devices.gpu import finding

    monkeypatch.setattr("mxir.devices.gpu.cuda.DRIVERS", [__file__])
    # The bindings are copied, as the collector may free this test's memory in a later one.
    bindings = types.SimpleNamespace(**vars(driver))
    monkeypatch.setitem(sys.modules, driver.__name__, bindings)
    finding.forget()
    yield StandIn(lambda _, name, function: setattr(bindings, name, function))
    finding.forget()
