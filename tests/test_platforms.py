"""Other machines than this one, by stand-ins for what they report."""

import importlib.util
import json
import os
import sys
import types
from unittest import mock

import filelock
import pytest
from folders import ROOT
from IPython.core.inputtransformer2 import TransformerManager

from quatkg import QuatkgError
from quatkg.devices import Devices
from quatkg.runs.facts import hardware
from quatkg.runs.workdir import Workdir
from quatkg.system import compiled_code


@pytest.mark.parametrize(
    ("platform", "capability", "precision"),
    [
        ("gpu", "7.5", "float32"),
        ("gpu", "10.0", "bfloat16"),
        ("gpu", "gfx942", "float32"),
        ("gpu", "unknown", "float32"),
        ("tpu", "", "bfloat16"),
    ],
)
def test_any_makers_device_gets_a_precision(platform, capability, precision, monkeypatch):
    device = types.SimpleNamespace(platform=platform, compute_capability=capability)
    monkeypatch.setattr(Devices, "local", lambda _: [device])
    assert hardware.fastest_precision() == precision


def test_a_file_system_without_locks_gets_a_message(tmp_path, monkeypatch):
    monkeypatch.setattr(filelock.FileLock, "acquire", mock.Mock(side_effect=NotImplementedError))
    with pytest.raises(QuatkgError, match="has no locks"), Workdir(tmp_path).locked():
        pass


def test_short_commands_claim_no_gpu_and_several_hosts_keep_no_cache(command, monkeypatch):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE")
    monkeypatch.setattr(compiled_code, "keep", keep := mock.Mock())
    command("--config=demo", "--coordinator=nowhere")
    assert not keep.called and "XLA_PYTHON_CLIENT_PREALLOCATE" not in os.environ
    command("predict", "--workdir=absent")
    assert keep.called and os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda p: p.stem)
@pytest.mark.parametrize(("plugin", "extra"), [("jax_cuda12_plugin", "cuda"), ("libtpu", "tpu")])
def test_a_notebook_installs_the_matching_plugin_and_stops(path, plugin, extra, monkeypatch):
    cell = "".join(json.loads(path.read_text())["cells"][2]["source"])
    colab, shell = mock.Mock(), mock.Mock()
    colab.files.upload.return_value = {"quatkg.whl": b""}
    monkeypatch.setitem(sys.modules, "google.colab", colab)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name == plugin or None)
    names = {"get_ipython": lambda: shell}
    with pytest.raises(SystemExit, match="Restart"):
        exec(TransformerManager().transform_cell(cell), names)
    magic, line = shell.run_line_magic.call_args.args
    assert (magic, line.format(**names)) == ("pip", f'install -q "quatkg.whl[{extra}]"')
    assert f"\n{extra} =\n" in (ROOT / "setup.cfg").read_text()
