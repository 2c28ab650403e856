"""Two real processes on loopback, each with two devices."""

import json
import os
import pathlib
import shutil
import socket
import subprocess
import sys

import chex
import numpy as np
import pytest

import quatkg

HOST = """
import contextlib, io, json, sys
from quatkg import cli
results = []
for argv in json.loads(sys.argv[1]):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        results.append([cli.main(argv), out.getvalue(), err.getvalue()])
print(json.dumps(results))
"""


def on_two_hosts(commands_of):
    """For each command, each host's status, output and error text."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    env = {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "2",
        "JAX_COORDINATOR_BIND_ADDRESS": address,
    }
    processes = []
    for host in (0, 1):
        first, *rest = commands_of(host)
        first = [*first, f"--coordinator={address}", "--hosts=2", f"--host={host}"]
        processes.append(
            subprocess.Popen(
                [sys.executable, "-c", HOST, json.dumps([first, *rest])],
                cwd=pathlib.Path(__file__).parents[1],
                env=os.environ | env,
                stdout=subprocess.PIPE,
            )
        )
    try:
        outputs = [process.communicate(timeout=400)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    return list(zip(*map(json.loads, outputs), strict=True))


def test_two_hosts_give_one_devices_results_and_fail_together(
    tiny_config, facts_file, saved_run, tmp_path
):
    quatkg.train(tiny_config(train__epochs=2), workdir=tmp_path / "run")
    shutil.copytree(tmp_path / "run", tmp_path / "unshared0")
    table = quatkg.synthetic_stocks(5, days=40)[0]
    table.to_csv(tmp_path / "table.csv", index=False)
    fields = f"data.path={facts_file} model.dim=32 train.epochs=4 train.batch_size=128"
    fields += " train.precision=float32 train.checkpoint_seconds=0"
    facts = ["--config=facts", *(f"--config.{field}" for field in fields.split())]
    series = ["--config=table", f"--config.data.path={tmp_path / 'table.csv'}"]
    resumed, filled, *refused = on_two_hosts(
        lambda host: [
            [*facts, f"--workdir={tmp_path}/run"],
            [*series, f"--workdir={tmp_path}/table"],
            [*facts, f"--workdir={tmp_path}/new", f"--config.seed={host}"],
            [*facts, f"--workdir={tmp_path}/run", "--config.model.dim=8"],
            [*facts, f"--workdir={tmp_path}/unshared{host}"],
            [*facts, f"--workdir={tmp_path}/new", *["--config.data.path=absent.csv"] * host],
        ]
    )

    for first, second in (resumed, filled):
        assert first[0] == second[0] == 0, (first, second)
        assert json.loads(first[1])["devices"] == 4 and second[1] == ""
    run, expected = quatkg.load(tmp_path / "run"), quatkg.load(saved_run)
    chex.assert_trees_all_close(run.params, expected.params, atol=2e-3)
    assert run.history[-1]["loss"] == pytest.approx(expected.history[-1]["loss"], rel=1e-4)
    assert json.loads(resumed[0][1])["test"] == pytest.approx(expected.metrics["test"], abs=2e-3)
    fills = quatkg.load(tmp_path / "table"), quatkg.train("table", table)
    np.testing.assert_allclose(*(f.impute().select_dtypes("number") for f in fills), rtol=2e-3)

    causes = "different configs", "model.dim=32, not 8", "share that folder", "On host 1"
    for hosts, cause in zip(refused, causes, strict=True):
        assert all(status == 2 and cause in text for status, _, text in hosts), hosts
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    "flags",
    ["--hosts=2", "--coordinator=127.0.0.1", "--coordinator=127.0.0.1:1 --hosts=2 --host=2"],
)
def test_an_incomplete_address_is_refused(command, flags):
    status, _, error = command("--config=demo", *flags.split())
    assert status == 2 and "--coordinator=HOST:PORT" in error
