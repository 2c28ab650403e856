"""Runs the GPU's checks and benchmarks one after another, and prints a table of how each went.

    python -m benchmarks.gpu [step ...]

Each step's output is shown as it comes, and the paper-size runs are appended to gpu_runs.jsonl.
"""

import os
import shlex
import subprocess
import sys
import time

_ACCURACY = "benchmarks.accuracy --output=gpu_runs.jsonl"
_SEEDS = " ".join(f"'{name} seed={n}'" for name in ("icews14:paper", "icews14") for n in range(5))
STEPS = {
    "tests": "pytest -n0 tests/test_gpu.py tests/test_training.py tests/test_solver.py",
    "devices": "pytest -n0 -rs tests/test_devices.py tests/test_hosts.py",
    "speed": "benchmarks.speed --shapes=icews14,icews05-15,gdelt-shape --dims=256,800,4000",
    "icews14-200-epochs": f"{_ACCURACY} icews14:paper",
    "gdelt-shape-200-epochs": f"{_ACCURACY} 'gdelt data.path=gdelt-shape train.patience=0'",
    "five-seeds": f"{_ACCURACY} {_SEEDS}",
    "icews05-15": f"{_ACCURACY} icews05-15:paper icews05-15",
}


def main(names: list[str]) -> int:
    if unknown := set(names) - STEPS.keys():
        raise SystemExit(f"No step {unknown.pop()!r}. The steps are {', '.join(STEPS)}.")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    if jax.default_backend() != "gpu":
        raise SystemExit('JAX sees no GPU. Install it with: pip install ".[cuda13,benchmark,test]"')
    rows, failed = [], False
    for name in names or STEPS:
        start = time.perf_counter()
        status = subprocess.call([sys.executable, "-m", *shlex.split(STEPS[name])])
        failed |= status != 0
        outcome = f"failed ({status})" if status else "passed"
        rows.append(f"| {name} | {outcome} | {time.perf_counter() - start:.0f} |")
    heading = f"\n| on {jax.device_count()} × {jax.devices()[0].device_kind} | outcome | seconds |"
    print(heading, "| --- | --- | --- |", *rows, sep="\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
