"""Times training and evaluation beside plain PyTorch, in one process and in alternating rounds.

    python -m benchmarks.speed --shapes=icews14,icews05-15,gdelt-shape --dims=256,800,4000

Real data comes from the folder in QUATKG_TEST_DATA, or else from the download. `gdelt-shape` is
synthetic. An epoch's time is that of `--steps` steps, scaled up to the steps in an epoch.
"""

import functools
import os
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from absl import app, flags

import quatkg
from benchmarks import sources, torch_tquate
from quatkg.completion import catalog, examples, known, losses, ranking, training
from quatkg.completion.model import Params, Sizes, init_params
from quatkg.completion.tquate import TQuatE
from quatkg.data.facts.graph import Graph
from quatkg.runs.facts import hardware

BATCH = 1000
Job = Callable[[], Any]

_SHAPES = flags.DEFINE_list("shapes", ["icews14", "gdelt-shape"], "Data sets, or gdelt-shape.")
_DIMS = flags.DEFINE_list("dims", ["4000"], "Real numbers per entity.")
_STEPS = flags.DEFINE_integer("steps", 20, "Steps in each timed round.")
_ROUNDS = flags.DEFINE_integer("rounds", 5, "Timed rounds, after one to warm up.")
_EVALUATION = flags.DEFINE_bool("evaluation", True, "Whether to time evaluation too.")


def _median_seconds(jobs: Mapping[str, Job]) -> dict[str, float]:
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(_ROUNDS.value + 1):
        for name, job in jobs.items():
            start = time.perf_counter()
            jax.block_until_ready(job())
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def _quatkg_steps(model: TQuatE, data: examples.Batch, precision: str) -> Job:
    trainer = training.trainer(model, training.adagrad(), precision)
    scan = jax.jit(functools.partial(training.scan_steps, trainer), donate_argnums=0)
    state = jax.jit(trainer.init)(jax.random.key(0))
    order = np.random.default_rng(0).integers(len(data.head), size=(_STEPS.value, BATCH))

    def job() -> jax.Array:
        nonlocal state
        state, values = scan(state, data, order)
        return values

    return job


def _products(model: TQuatE, precision: str) -> Job:
    """A step's three matrix products, each with its operands ready in their fastest layout."""
    entities, dim = model.sizes.entities, model.dim
    shapes = [(BATCH, dim, entities), (BATCH, entities, dim), (entities, BATCH, dim)]
    normal = functools.partial(jax.random.normal, jax.random.key(0), dtype=precision)
    lefts, rights = [normal((m, k)) for m, k, _ in shapes], [normal((k, n)) for _, k, n in shapes]
    exact = "highest" if precision == "float32" else None

    @jax.jit
    def run(lefts: list[jax.Array], rights: list[jax.Array]) -> Any:
        def step(carry: Any, _: None) -> tuple[Any, None]:
            # The barrier keeps the products from being lifted out of the loop.
            lefts, _ = jax.lax.optimization_barrier(carry)
            multiply = functools.partial(
                jnp.matmul, precision=exact, preferred_element_type="float32"
            )
            return (lefts, list(map(multiply, lefts, rights))), None

        results = [jnp.zeros((m, n)) for m, _, n in shapes]
        return jax.lax.scan(step, (lefts, results), length=_STEPS.value)[0][1]

    return lambda: run(lefts, rights)


def _peer(model: TQuatE, params: Params) -> torch_tquate.TorchTQuatE:
    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    return torch_tquate.TorchTQuatE(model, jax.device_get(params)).to(device)


def _torch_steps(
    model: TQuatE, params: Params, facts: np.ndarray, compiled: bool, precision: str
) -> Job:
    peer = _peer(model, params)
    device = peer.tables["entity"].device
    optimizer = torch.optim.Adagrad(peer.parameters(), lr=0.1)
    forward, update = (
        torch.compile(f, dynamic=False) if compiled else f for f in (peer, optimizer.step)
    )
    rows = facts[np.random.default_rng(0).integers(len(facts), size=(_STEPS.value, BATCH))]
    batches = torch.tensor(rows, dtype=torch.long, device=device)

    head, relation, tail, step = jnp.asarray(rows[0]).T
    first = examples.Batch(head, relation, step, tail[:, None], jnp.ones((BATCH, 1)))
    ours = jax.jit(losses.loss, static_argnums=0)(model, params, first)
    np.testing.assert_allclose(peer(batches[0]).item(), ours, rtol=1e-4)

    def job() -> float:
        for batch in batches:
            optimizer.zero_grad()
            with torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16"):
                value = forward(batch)
            value.backward()
            update()
        return value.item()

    return job


def _time_training(model: TQuatE, params: Params, graph: Graph, precision: str) -> None:
    facts = examples.with_reciprocals(graph.facts("train"), model.sizes)
    single, grouped = (
        examples.training_examples(graph.facts("train"), model.sizes, n) for n in (1, 8)
    )
    jobs = {
        "PyTorch, eager float32": _torch_steps(model, params, facts, False, "float32"),
        f"PyTorch, compiled, {precision}": _torch_steps(model, params, facts, True, precision),
        "quatkg, float32": _quatkg_steps(model, single, "float32"),
        f"quatkg, {precision}": _quatkg_steps(model, single, precision),
        f"the three products alone, {precision}": _products(model, precision),
    }
    if len(grouped.head) < 0.75 * len(facts):
        jobs[f"quatkg, {precision}, train.group=8"] = _quatkg_steps(model, grouped, precision)
    step = {name: seconds / _STEPS.value for name, seconds in _median_seconds(jobs).items()}
    peers = [seconds for name, seconds in step.items() if name.startswith("PyTorch")]
    for name, seconds in step.items():
        epoch = seconds * -(-len(grouped.head if "group" in name else facts) // BATCH)
        eager, best = (peer * -(-len(facts) // BATCH) / epoch for peer in (peers[0], min(peers)))
        print(
            f"{name:42} {seconds * 1e3:9.2f} ms a step {epoch:9.2f} s an epoch"
            f" {eager:6.2f}x eager {best:6.2f}x PyTorch's best"
        )


def _time_evaluation(model: TQuatE, params: Params, graph: Graph, precision: str) -> None:
    test = graph.facts("test")[:10_000]
    queries, facts = (examples.with_reciprocals(f, model.sizes) for f in (test, graph.facts()))
    answers, index = (
        torch_tquate.known_answers(facts),
        known.index_facts(graph.facts(), model.sizes),
    )
    theirs = functools.partial(torch_tquate.filtered_ranks, _peer(model, params), known=answers)
    ours = functools.partial(ranking.rank_facts, model, params, test, index)
    np.testing.assert_allclose(theirs(queries, size=BATCH), ours("float32"), atol=3)
    jobs: dict[str, Job] = {
        "PyTorch, batched scores, filter loop": lambda: theirs(queries, size=BATCH),
        "PyTorch, one query at a time": lambda: theirs(queries[:200], size=1),
        **{f"quatkg, {name}": functools.partial(ours, name) for name in ("float32", precision)},
    }
    timed = _median_seconds(jobs)
    timed["PyTorch, one query at a time"] *= len(queries) / 200
    for name, seconds in timed.items():
        ratio = timed["PyTorch, batched scores, filter loop"] / seconds
        print(f"{name:42} {seconds:9.3f} s for {len(queries):,} queries {ratio:6.2f}x")


def main(_: list[str]) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    precision = hardware.fastest_precision()
    print(f"{jax.devices()[0].device_kind}, jax {jax.__version__}, torch {torch.__version__}")
    for shape in _SHAPES.value:
        source = sources.gdelt_shape() if shape == "gdelt-shape" else sources.published(shape)
        graph = quatkg.load_facts(source)
        for dim in map(int, _DIMS.value):
            torch.compiler.reset()
            paper = quatkg.load_config("icews14:paper", {"model.dim": dim}).model
            model = catalog.make_model(paper.to_dict(), Sizes(*graph.sizes))
            assert isinstance(model, TQuatE)
            params = jax.jit(init_params, static_argnums=0)(model, jax.random.key(0))
            print(f"\n{shape}, {dim} reals, batch {BATCH}", flush=True)
            _time_training(model, params, graph, precision)
            if _EVALUATION.value:
                _time_evaluation(model, params, graph, precision)


if __name__ == "__main__":
    app.run(main)
