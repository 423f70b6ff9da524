"""Run and race-check Triton's AMD kernels in the simulator, with no GPU.

    with mxir.triton.simulate("gfx1201") as simulation:
        kernel[grid](x, y, BLOCK=256)
    print(simulation.bank_conflicts)

docs/triton.md has the rules.
"""

from mxir.frontends.triton.simulation import SimulatedKernel, Simulation, simulate

__all__ = ["SimulatedKernel", "Simulation", "simulate"]
