"""Devices and precisions side by side: `python benchmarks/devices.py tiger|large [SEEDS]`.

`tiger` is the default run, whose target is a return of 18. `large` is a setting meant for a GPU.
"""

import statistics
import sys
import tempfile
from typing import Any

import torch

from sise_lightning import fit

WORKLOADS: dict[str, dict[str, Any]] = {
    "tiger": {"env": "tiger"},
    "large": {
        "env": "cartpole-no-velocity",
        "steps": 1_000_000,
        "num_envs": 4096,
        "memory.units": 256,
    },
}
CPU_TRAINERS: dict[str, dict[str, dict[str, Any]]] = {
    "tiger": {"cpu": {}, "cpu bf16-mixed": {"precision": "bf16-mixed"}, "cpu, two ranks": {"devices": 2}},
    "large": {f"cpu, {torch.get_num_threads()} threads": {"threads": torch.get_num_threads()}},
}
GPU_TRAINERS = {
    f"gpu {precision}": {"accelerator": "gpu", "precision": precision}
    for precision in ("32-true", "bf16-mixed", "16-mixed")
}


def run_training(settings: dict[str, Any], trainer: dict[str, Any], seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as run_directory:
        trainer = trainer | {"curve_points": 0}
        return fit(
            out=run_directory, seed=seed, trainer=trainer, progress=False, report=False, **settings
        ).summary


def main(workload: str = "tiger", seed_count: str = "5") -> None:
    has_gpu = torch.cuda.is_available()
    print(torch.cuda.get_device_name() if has_gpu else "No CUDA device: the GPU's rows are left out.")
    for name, trainer in ((GPU_TRAINERS if has_gpu else {}) | CPU_TRAINERS[workload]).items():
        results = [run_training(WORKLOADS[workload], trainer, seed) for seed in range(int(seed_count))]
        returns, seconds = ([result[key] for result in results] for key in ("return", "seconds"))
        print(
            f"{name}: return {statistics.median(returns):.1f} ({min(returns):.1f} to {max(returns):.1f}), "
            f"trained in {statistics.median(seconds):.1f} s",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
