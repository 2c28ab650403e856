"""A completion run's files. docs/workdirs.md lists them."""

import shutil
from typing import Any

import jax

from quatkg.completion.evidence.reranker import Reranker
from quatkg.completion.evidence.rules import Rules
from quatkg.completion.pipeline import Pipeline
from quatkg.data.facts.graph import Graph
from quatkg.data.facts.timeline import Timeline
from quatkg.data.reading.cells import Dialect
from quatkg.data.reading.labels import Vocabulary
from quatkg.errors import QuatkgError
from quatkg.runs import migrations
from quatkg.runs.facts.reranking import Reranking
from quatkg.runs.workdir import Workdir
from quatkg.system import files, hosts, store


@hosts.once
def save_graph(folder: Workdir, graph: Graph) -> None:
    """Starts a run's files. Another run's re-ranker goes, since it is known only by its epoch."""
    (folder.path / "reranker.npz").unlink(missing_ok=True)
    labels = {"entities": graph.entities, "relations": graph.relations}
    forms = {"timeline": vars(graph.timeline), "dialect": vars(graph.dialect)}
    folder.write_json("labels.json", labels | forms)
    store.save(folder.path / "facts.npz", graph.splits)


def load_graph(folder: Workdir) -> Graph:
    """The labels and the facts."""
    labels, splits = folder.read_json("labels.json"), store.load(folder.path / "facts.npz")
    entities, relations = Vocabulary(labels["entities"]), Vocabulary(labels["relations"])
    dialect = Dialect(**labels.get("dialect", {}))
    return Graph(entities, relations, Timeline(**labels["timeline"]), splits, dialect=dialect)


@hosts.once
def save_checkpoint(folder: Workdir, step: int, groups: dict[str, Any], progress: Any) -> None:
    """Writes trees of arrays by name and a record of progress, in place of the last checkpoint."""
    size = sum(array.nbytes for array in jax.tree.leaves(groups))
    try:
        if shutil.disk_usage(folder.path).free < size:
            raise QuatkgError(f"The disk has no room for its {size / 1e6:,.1f} MB.")
        with folder.new_checkpoint(step) as path:
            store.save(path / "state.npz", groups)
            files.write_json(path / "progress.json", progress)
    except QuatkgError as error:
        raise QuatkgError(
            f"Could not save a checkpoint in {folder.checkpoints}. {error}\n"
            "Any earlier one is intact. Free some space and run the same command again."
        ) from error


def load_checkpoint(folder: Workdir, step: int, prefix: str = "") -> tuple[dict[str, Any], Any]:
    """The arrays under a prefix, by the rest of their paths, and the record of progress."""
    path = folder.checkpoints / str(step)
    if (path / "progress").is_dir():
        return migrations.orbax_checkpoint(path, prefix)
    return store.load(path / "state.npz", prefix), files.read_json(path / "progress.json")


@hosts.once
def save_reranking(folder: Workdir, reranking: Reranking, epoch: int) -> None:
    """Stores what was fitted to the parameters of `epoch`."""
    stages, tree = reranking.pipeline, reranking._asdict() | {"pipeline": None, "epoch": epoch}
    tree |= {"candidates": stages.candidates, "scale": stages.scale}
    tree |= stages.reranker._asdict() if stages.reranker else {}
    store.save(folder.path / "reranker.npz", tree)


def load_reranking(folder: Workdir, epoch: int) -> Reranking | None:
    """What was stored for the parameters of `epoch`, if anything."""
    path = folder.path / "reranker.npz"
    if not path.exists() or (tree := store.nested(store.load(path)))["epoch"] != epoch:
        return None
    reranker = Reranker(Rules(**tree["rules"]), tree["network"]) if "rules" in tree else None
    stages = Pipeline(int(tree["candidates"]), float(tree["scale"]), jax.device_put(reranker))
    return Reranking(stages, tree["fitted"], tree["held_back"])
