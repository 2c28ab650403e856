"""Outputs are written whole or not at all, and a failure is a message."""

import os
import subprocess
import sys

import pytest
from folders import LAUNCH, ROOT, contents

from quatkg import QuatkgError
from quatkg.system import files


@pytest.fixture
def path(tmp_path):
    (tmp_path / "answers[1].csv").write_text("old")
    return tmp_path / "answers[1].csv"


def test_a_failed_write_leaves_the_old_file(path):
    with pytest.raises(QuatkgError, match="No space"), files.replacing(path) as file:
        file.write(b"new")
        raise OSError(28, "No space left on device")
    assert contents(path.parent) == {path: b"old"}


def test_a_private_file_stays_private_and_a_read_only_one_stays_as_it_is(path, monkeypatch):
    path.chmod(0o600)
    files.write_text(path, "new")
    assert path.stat().st_mode & 0o777 == 0o600
    monkeypatch.setattr(os, "access", lambda *_: False)  # Root may write to anything.
    with pytest.raises(QuatkgError, match="Permission denied"):
        files.write_text(path, "newer")
    assert contents(path.parent) == {path: b"new"}


def test_the_next_write_clears_up_after_a_killed_one_and_not_after_a_live_one(path):
    script = "import os, pathlib, sys; from quatkg.system import files\n"
    script += "with files.replacing(pathlib.Path(sys.argv[1])): os._exit(9)"
    assert subprocess.run([sys.executable, "-c", script, path], cwd=ROOT).returncode == 9
    assert len(contents(path.parent)) == 2 and path.read_text() == "old"
    live = path.with_name(f".{path.name}.{os.getppid()}.tmp")
    live.touch()
    files.write_text(path, "new")
    assert contents(path.parent) == {path: b"new", live: b""}


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_standard_output_on_a_full_disk_is_one_line():
    argv = [*LAUNCH, "impute", f"--workdir={ROOT}/tests/fixtures/factorization-3"]
    with open("/dev/full", "w") as full:
        done = subprocess.run(argv, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and done.stderr.splitlines()[-1].endswith("left on device")
    assert "Traceback" not in done.stderr
