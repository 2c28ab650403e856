"""Knowledge graphs that change over time: completing facts, and filling series.

  quatkg --config=demo                                   train, or resume
  quatkg --config=icews14:paper --config.model.dim=800   ... with a variant and an override
  quatkg --config=facts --config.data.path=events.csv --workdir=W
  quatkg evaluate --workdir=W
  quatkg predict --workdir=W --head=H --relation=R --time=T
  quatkg predict --workdir=W --input=queries.csv --output=answers.csv

  quatkg --config=demo_stocks                            factorize series with a graph
  quatkg --config=table --config.data.path=prices.csv --config.data.graph=links.csv --workdir=W
  quatkg impute --workdir=W --output=filled.csv
  quatkg update --workdir=W --input=new_rows.csv --output=new_rows_filled.csv
  quatkg refit --workdir=W --output=W2                   fit all its rows afresh

  quatkg report --workdir=W                              write W/report.html
  quatkg export --workdir=W --output=DIR                 labelled embeddings or factors
  quatkg sweep --config=demo --grid="model.dim=32,64 seed=0,1" --workdir=W

In a clone, `python launch.py` is the same program.
"""

import atexit
import contextlib
import gc
import json
import logging
import os
import pathlib
import re
import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from absl import flags
from ml_collections import ConfigDict, config_flags

import quatkg
from quatkg.errors import QuatkgError
from quatkg.runs import checks
from quatkg.runs import config as configs
from quatkg.system import compiled_code, files

if TYPE_CHECKING:
    from quatkg.runs.tasks import Run

_QUERY = ("head", "relation", "tail", "time")
_COMMANDS = {
    "train": ("config", "workdir", "tensorboard", "coordinator", "hosts", "host"),
    "evaluate": ("workdir",),
    "predict": ("workdir", *_QUERY, "input", "output", "top", "evidence"),
    "impute": ("workdir", "output"),
    "update": ("workdir", "input", "graph", "output"),
    "refit": ("workdir", "output"),
    "report": ("workdir", "output"),
    "export": ("workdir", "output"),
    "sweep": ("config", "workdir", "tensorboard", "grid"),
}
_ALSO_REQUIRED = {"update": ["input"], "refit": ["output"], "export": ["output"], "sweep": ["grid"]}
_NO_MEMORY = re.compile("RESOURCE_EXHAUSTED|Out of memory")  # XLA's words.


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status: 2 for a user's mistake."""
    log = logging.getLogger("quatkg")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    try:
        with _ending_on_interrupt():
            _dispatch(sys.argv[1:] if argv is None else argv)
            sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        _drop_output()
        return 141
    except (QuatkgError, flags.Error) as error:
        return _fail(str(error))
    except OSError as error:
        _drop_output()
        return _fail(str(error))
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _NO_MEMORY.search(str(error)):
            raise
        return _fail("Out of memory. What was saved is intact. Use a smaller model or less data.")
    return 0


def _fail(message: str) -> int:
    print(f"quatkg: {message}", file=sys.stderr)
    return 2


def _drop_output() -> None:
    """Keeps Python from trying a failed write again as it exits."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextlib.contextmanager
def _ending_on_interrupt() -> Iterator[None]:
    """Makes Ctrl-C end the process at once, which a workdir allows at any moment.

    A `KeyboardInterrupt` could be swallowed by JAX's callbacks, or garbled by an import or a save.
    """

    def end(*_: object) -> None:
        files.abandon_writes()
        os.write(2, b"\nquatkg: interrupted. What was saved is intact: run the command again.\n")
        os._exit(130)

    before = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, before if before is signal.SIG_IGN else end)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def _flags() -> flags.FlagValues:
    values = flags.FlagValues()
    for name, text in {
        "config": "A config file or a shipped config's name, with :variant if wanted."
        " On a saved run, the file that defines its model.",
        "workdir": "The run's folder. For training, the default is runs/<config name>.",
        "head": "predict: the head, to ask for the tail.",
        "relation": "predict: the relation.",
        "tail": "predict: the tail, to ask for the head.",
        "time": "predict: the time.",
        "input": "predict: a file of head, relation, tail, time, with head or tail empty."
        " update: new rows, with the table's columns.",
        "graph": "update: new links, as head, relation, tail.",
        "output": "A .csv, .tsv, .csv.gz, .xlsx or .parquet file in place of standard output."
        " refit: a workdir. report: a file. export: a folder.",
        "coordinator": "To train on several hosts: auto, or host 0's address as HOST:PORT.",
    }.items():
        flags.DEFINE_string(name, None, text, flag_values=values)
    flags.DEFINE_integer("hosts", None, "With an address: how many hosts.", flag_values=values)
    flags.DEFINE_integer("host", None, "With an address: this one, from 0.", flag_values=values)
    flags.DEFINE_integer("top", 10, "predict: answers for each query.", flag_values=values)
    text = "predict: the facts that serve as evidence. The metrics use train."
    flags.DEFINE_enum("evidence", "all", ["all", "train"], text, flag_values=values)
    text = "sweep: values to combine, as field=a,b field=c,d or a JSON object of lists."
    flags.DEFINE_multi_string("grid", None, text, flag_values=values)
    text = "train, sweep: also write TensorBoard logs in the workdir."
    flags.DEFINE_bool("tensorboard", False, text, flag_values=values)
    flags.DEFINE_bool("help", False, "Show this text.", short_name="h", flag_values=values)
    values.set_gnu_getopt()
    return values


def _dispatch(argv: Sequence[str]) -> None:
    options = _flags()
    rest = options(["quatkg", *argv], known_only=True)[1:]
    if options.help or not argv:
        print(__doc__, options.get_help(include_special_flags=False).split(":", 1)[1], sep="")
        return
    command = rest.pop(0) if rest and not rest[0].startswith("-") else "train"
    if command not in _COMMANDS:
        raise QuatkgError(f"Unknown command {command!r}. The commands are {', '.join(_COMMANDS)}.")
    taken = *_COMMANDS[command], "config"
    stray = [f"--{name}" for name in options if options[name].present and name not in taken]
    stray += [] if "config" in _COMMANDS[command] else rest
    if stray:
        raise QuatkgError(f"{command} does not take {stray[0]}. See quatkg --help.")
    for required in (_COMMANDS[command][0], *_ALSO_REQUIRED.get(command, ())):
        if not options[required].value:
            raise QuatkgError(f"{command} needs --{required}. See quatkg --help.")

    # Only host 0 would fill the cache, and then skip the autotuning that the others wait for.
    if not options.coordinator:
        compiled_code.keep()
    if command not in ("train", "refit", "sweep"):
        # JAX would claim three quarters of a GPU, which a training run may already hold.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        # Python would spend a fifth of a short command looking for garbage among the imports.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    config = options.config and configs.load_config(options.config)  # It may register a model.
    if command == "train":
        _train(_override(config, rest), options)
    elif command == "evaluate":
        print(json.dumps(quatkg.load(options.workdir).metrics, indent=2))
    elif command == "refit":
        _finish(quatkg.refit(options.workdir, options.output), options.output)
    elif command == "sweep":
        config, grid = _override(config, rest), " ".join(options.grid)
        workdir = options.workdir or f"runs/{configs.run_name(options.config)}-sweep"
        _write(quatkg.sweep(config, grid, workdir=workdir, tensorboard=options.tensorboard))
    elif command == "report":
        quatkg.report(options.workdir, options.output)
        print(options.output or pathlib.Path(options.workdir, "report.html"))
    elif command == "export":
        quatkg.export(options.workdir, options.output)
    else:
        _answer(command, options)


def _train(config: ConfigDict, options: flags.FlagValues) -> None:
    from quatkg.system import hosts

    if any(options[name].present for name in ("coordinator", "hosts", "host")):
        hosts.connect(options.coordinator or "", options.hosts, options.host)
    if not hosts.is_first():
        logging.getLogger("quatkg").setLevel(logging.WARNING)
    workdir = options.workdir or pathlib.Path("runs", configs.run_name(options.config))
    with hosts.clean_stdout():
        run = quatkg.train(config, workdir=workdir, tensorboard=options.tensorboard)
    if hosts.is_first():
        _finish(run, workdir)


def _finish(run: "Run", workdir: str | pathlib.Path) -> None:
    """Prints a new run's metrics for programs, and its scores and what to do next for people."""
    print(json.dumps(run.metrics, indent=2), flush=True)
    program = "python launch.py" if sys.argv[0].endswith("launch.py") else "quatkg"
    scores, command, *arguments = run.summary()
    lines = [scores, f"The run is in {workdir}. Next:"]
    for name, more in ((command, arguments), ("report", [])):
        lines.append(f"  {program} {name} {shlex.join([f'--workdir={workdir}', *more])}")
    print("", *lines, sep="\n", file=sys.stderr)


def _override(config: ConfigDict, argv: list[str]) -> ConfigDict:
    """Applies flags such as --config.model.dim=800."""
    for flag, dot, field in (argument.partition("=")[0].partition(".") for argument in argv):
        if dot and flag.lstrip("-") in ("config", "noconfig"):
            checks.require_field(config, field)
    values, argv = flags.FlagValues(), ["quatkg", *argv]
    holder = config_flags.DEFINE_config_dict("config", config, flag_values=values, sys_argv=argv)
    if stray := values(argv)[1:]:
        raise QuatkgError(f"Unexpected argument {stray[0]!r}. Write flags as --name=value.")
    return holder.value


def _answer(command: str, options: flags.FlagValues) -> None:
    """Runs a command that turns a saved run into a table."""
    from quatkg.data.reading import writing
    from quatkg.runs.workdir import Workdir

    folder = Workdir(options.workdir)
    folder.of_task("completion" if command == "predict" else "factorization", command)
    if output := options.output and folder.output(options.output, options.input, options.graph):
        writing.require_format(output)
    if command == "update":
        table = quatkg.update(folder.path, options.input, options.graph)
    elif (run := quatkg.load(folder.path)).task == "factorization":
        table = run.panel.frame
    else:
        query = {name: options[name].value for name in (*_QUERY, "top", "evidence")}
        table = run.predict(options.input, **query)
    _write(table, output)


def _write(table: Any, output: pathlib.Path | None = None) -> None:
    from quatkg.data.reading import writing

    if output:
        writing.write_table(table, output)
    else:
        sys.stdout.buffer.writelines(writing.csv_chunks(table))
