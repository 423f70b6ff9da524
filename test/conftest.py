import os
import sys
import tempfile
import types

import pytest

pytest_plugins = ["common_fixtures"]


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="two Radeon chips, and no slow tests")
    parser.addoption(
        "--sampled",
        action="store_true",
        help="those of --quick, and some cases of every other test",
    )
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
    import selection

    kept = set(items)
    if config.getoption("quick"):
        kept = set(filter(selection.is_quick, items))
    elif config.getoption("sampled"):
        kept = selection.sampled(items)
    config.hook.pytest_deselected(items=[x for x in items if x not in kept])
    items[:] = [x for x in items if x in kept]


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
