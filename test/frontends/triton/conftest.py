from importlib.util import find_spec
from os import environ

import pytest

if not (find_spec("triton") and find_spec("torch")) and not environ.get("MXIR_TEST_ALL"):
    collect_ignore_glob = ["test_triton_*.py"]


@pytest.fixture(autouse=True)
def _own_triton_cache(monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", f"{environ['MXIR_CACHE_DIR']}/triton")
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
