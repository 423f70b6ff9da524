"""A process with no MLIR and no clang, and a HIP stand-in whose GPU is simulated in another process.

`run(script, folder, chip)` runs a script in it, with the export in `folder` named by MXIR_EXPORT.
"""

import os
import pickle
import subprocess
import sys
from pathlib import Path

from hip_stand_in import StandIn

from mxir.devices.arguments import Arguments, Region
from mxir.devices.pages import blank_pages

_MISSING = ("mlir", "llvm", "ziglang", "platformdirs")


def run(script, folder, chip):
    start = f"import without_compiler; hip = without_compiler.start({chip!r})\n"
    paths = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    variables = os.environ | {"MXIR_EXPORT": str(folder), "PYTHONPATH": paths}
    command = [sys.executable, "-c", start + script]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done


def start(chip):
    hip = _Client([chip])
    os.environ["MXIR_HIP_LIBRARY"] = str(hip.library)
    assert "mlir" not in sys.modules
    sys.modules.update(dict.fromkeys(_MISSING))
    return hip


class _Client(StandIn):
    def __init__(self, chips):
        super().__init__(chips)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._server = subprocess.Popen([sys.executable, __file__, *chips], **pipes)

    def _kernel_with(self, image):
        return image

    def _simulate(self, launch, entries, buffer):
        values, memory = [], {}
        for entry in entries:
            value = buffer[entry[".offset"] :][: entry[".size"]]
            if entry[".value_kind"] == "global_buffer":
                found = self._holding(address := int.from_bytes(value, "little"))
                memory[found.begin], value = found.contents, (found.begin, address - found.begin)
            values.append(value)
        pickle.dump((launch.kernel, launch.grid, values, memory), self._server.stdin)
        self._server.stdin.flush()
        for begin, contents in pickle.load(self._server.stdout).items():
            memory[begin][...] = contents


def _serve(chip):
    import mxir

    entries = mxir.load(os.environ["MXIR_EXPORT"], target=chip, device="sim").values()
    variants = (y for x in entries for y in getattr(x, "_variants", [x]))
    kernels = {y.kernel.hsaco: y.kernel for x in variants for y in x.description.launches}
    while sys.stdin.buffer.peek(1):
        image, grid, values, memory = pickle.load(sys.stdin.buffer)
        for begin, contents in memory.items():
            memory[begin] = blank_pages(len(contents))
            memory[begin][...] = contents
        regions = []
        for place, value in enumerate(values):
            if isinstance(value, tuple):
                begin, size = memory[value[0]].ctypes.data, len(memory[value[0]])
                values[place] = (begin + value[1]).to_bytes(8, "little")
                regions.append(Region(str(place), begin, begin + size, is_written=True))
        mxir.Simulator().run(kernels[image], grid, Arguments(tuple(values), tuple(regions)))
        pickle.dump(memory, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
