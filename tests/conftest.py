import logging
import os
import pathlib
import tempfile
from unittest import mock

import hypothesis
import jax
import jaxtyping
import pytest

jaxtyping.install_import_hook(
    ["quatkg.quaternion", "quatkg.completion", "quatkg.factorization"], "shapes.checked"
)

import quatkg  # noqa: E402
from quatkg import cli  # noqa: E402
from quatkg.completion import catalog  # noqa: E402
from quatkg.factorization import baselines  # noqa: E402

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Compiled code is shared between tests and the commands they start, and not kept afterwards.
if "PYTEST_XDIST_WORKER" not in os.environ:
    COMPILED = tempfile.TemporaryDirectory()
    os.environ["JAX_COMPILATION_CACHE_DIR"] = COMPILED.name
CACHE = {
    "jax_compilation_cache_dir": os.environ["JAX_COMPILATION_CACHE_DIR"],
    "jax_persistent_cache_min_compile_time_secs": 0.03,
}
for option, value in CACHE.items():
    os.environ[option.upper()] = str(value)
    jax.config.update(option, value)
jax.config.update("jax_numpy_rank_promotion", "raise")
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None
)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    # Most tests are tiny, and spend their time in the compiler. The slow stage optimises fully.
    if config.option.markexpr == "not slow":
        flags = "--xla_backend_optimization_level=1 --xla_cpu_parallel_codegen_split_count=1"
        if jax.__version_info__ < (0, 11):
            flags += " --xla_cpu_use_fusion_emitters=false"
        os.environ.setdefault("XLA_FLAGS", flags)
    # Runs take one device, unless a test asks for more.
    jax.config.update("jax_num_cpu_devices", 4)
    jax.config.update("jax_default_device", jax.devices()[0])


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("needs a GPU")
    if item.get_closest_marker("real_data") and not os.environ.get("QUATKG_TEST_DATA"):
        pytest.skip("QUATKG_TEST_DATA is not set")


@pytest.fixture(scope="session")
def data_folder():
    return pathlib.Path(os.environ["QUATKG_TEST_DATA"])


@pytest.fixture(scope="session")
def facts():
    """A tiny synthetic graph. Nothing happened on 2024-01-10."""
    frame = quatkg.synthetic_facts(entities=20, days=14, facts=700).astype(str)
    return frame[frame["time"] != "2024-01-10"].reset_index(drop=True)


@pytest.fixture(scope="session")
def facts_file(facts, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "facts.csv"
    facts.to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def tiny_config(facts_file):
    def make(**overrides):
        settings = {"data.path": facts_file, "model.dim": 32, "train.epochs": 4}
        settings |= {"train.batch_size": 128, "train.precision": "float32"}
        changes = {name.replace("__", "."): value for name, value in overrides.items()}
        return quatkg.load_config("facts", settings | changes)

    return make


@pytest.fixture(scope="session")
def saved_run(tiny_config, tmp_path_factory):
    """A finished run's workdir. Tests that change it work on a copy."""
    workdir = tmp_path_factory.mktemp("runs") / "tiny"
    quatkg.train(tiny_config(), workdir=workdir)
    return workdir


@pytest.fixture
def own_models():
    """Forgets the models that a test registers."""
    with mock.patch.dict(catalog.MODELS), mock.patch.dict(baselines.METHODS):
        yield


@pytest.fixture
def log(caplog, monkeypatch):
    """What the package logs. The command line, if a test has run it, has set its own handler."""
    monkeypatch.setattr(logging.getLogger("quatkg"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("quatkg"), "propagate", True)
    caplog.set_level(logging.INFO, "quatkg")
    return caplog


@pytest.fixture
def command(capsys):
    """Runs the command line in this process. Gives its status, output and error text."""

    def run(*argv):
        capsys.readouterr()
        status = cli.main([str(argument) for argument in argv])
        return status, *capsys.readouterr()

    return run
