"""A real model, quantised by its format's own tools and run in the simulator: examples/smollm2.py."""

import importlib.util
import os
import re
import shutil
import sys

import pytest
from support import ROOT, needs, run

pytestmark = [pytest.mark.slow, needs(importlib.util.find_spec("transformers"), "transformers")]

EXAMPLE = ROOT / "examples/smollm2.py"
# .ci/run puts conda-forge's llama.cpp into the environment.
PATH = os.pathsep.join([os.environ.get("PATH", ""), f"{sys.prefix}/llama/bin"])


@needs(shutil.which("llama-quantize", path=PATH), "llama.cpp")
def test_q4_k_m_gives_the_logits_of_the_dequantised_model():
    result = run("python", EXAMPLE, "Q4_K_M", env=os.environ | {"PATH": PATH})
    if result.stdout.startswith("skipped"):
        pytest.skip(result.stdout)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Wednesday, Thursday" in result.stdout
    assert int(re.search(r"(\d+) MB", result.stdout)[1]) < 110  # of 269 in f16
    assert 0.9999 <= float(re.search(r"cosine of ([\d.]+)", result.stdout)[1]) < 1


def test_without_a_network_it_skips_and_says_why(tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    result = run("python", EXAMPLE, "W4A16", env=offline)
    assert result.returncode == 0
    assert result.stdout.startswith(
        "skipped: cannot download HuggingFaceTB/SmolLM2-135M-Instruct: "
    )
