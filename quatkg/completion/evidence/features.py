"""The numbers that describe a candidate fact (h, r, c, τ). The last axis runs over candidates."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from quatkg.completion.blocks import rows_at
from quatkg.completion.evidence import nearby, walks
from quatkg.completion.evidence.rules import REACH, Rules, lag_band, slot

# The distances at which the time to a fact is measured, which tells a density however high.
_GAPS = (1, 4, 16)
# The network sees log(1 + x), which is flat for small x. These bring a typical value near 1.
_PER_DEGREE, _PER_MEETING, _PER_RATE, _PER_SHARE, _PER_FACT = 10, 30, 1000, 10, 3


class Candidates(NamedTuple):
    """Candidate facts, where they fall in an index, and what the embedding model made of them."""

    head: Int[Array, "rows"]
    relation: Int[Array, "rows"]
    tail: Int[Array, "rows"]
    when: Float[Array, "rows"]
    embedding: Float[Array, "rows figures"]
    spans: nearby.Span


class Window(NamedTuple):
    """The facts nearest to each candidate in some groups. A slot's weight is 1, or 0 if empty."""

    position: Int[Array, "slots *groups rows"]
    relation: Int[Array, "slots *groups rows"]
    tail: Int[Array, "slots *groups rows"]
    lag: Float[Array, "slots *groups rows"]
    weight: Float[Array, "slots *groups rows"]


def read_windows(columns: nearby.Columns, rows: Candidates) -> tuple[Window, Window]:
    """The facts between h and c, and then those of h and of c with other entities."""

    def read(span: nearby.Span, reach: int) -> Window:
        at, present = nearby.positions(span, range(1, reach + 1))
        relation, tail, when = (_at(column, at) for column in columns)
        lag = when - jnp.broadcast_to(rows.when, when.shape)
        return Window(at, relation, tail, lag, 1.0 * present)

    ends = read(rows_at(rows.spans, nearby.ENDS), REACH // 2)
    ends = ends._replace(weight=ends.weight * (ends.tail != _other_ends(rows)))
    return read(rows_at(rows.spans, nearby.PAIR), REACH), ends


def describe(
    rules: Rules, columns: nearby.Columns, rows: Candidates, pair: Window, ends: Window
) -> Float[Array, "rows features"]:
    """The embedding's figures, and then the logarithms of the `amounts`."""
    found = amounts(rules, columns, rows, pair, ends).values()
    stacked = jnp.concatenate([a.reshape(-1, len(rows.head)).astype(jnp.float32) for a in found])
    return jnp.concatenate([rows.embedding, jnp.log1p(stacked).T], axis=1)


def amounts(
    rules: Rules, columns: nearby.Columns, rows: Candidates, pair: Window, ends: Window
) -> dict[str, Array]:
    """Each group of features. The derivative by a slot's weight tells what its fact contributes."""
    asked, spans, others = rows.relation[None], rows.spans, _other_ends(rows)
    inverse = (asked + len(rules.kind) // 2) % len(rules.kind)
    at, present = nearby.positions(spans, _GAPS)
    lags = abs(_at(columns.when, at) - rows.when[None, None])
    return {
        "time_to_nth_fact": jnp.where(present, lags, 2 * rules.scales[-1]),
        "fact_counts": spans.before - spans.start + spans.stop - spans.after,
        "is_loop": rows.head == rows.tail,
        "degrees": _PER_DEGREE * rules.degree[others],
        "walk_meetings": _PER_MEETING
        * walks.meetings(rules.ends, rules.chances, rows.head, rows.tail).T,
        "relation_rarity": 1 / _at(rules.share, _at(rules.kind, asked)),
        **_pair_sums(rules, pair, asked, inverse),
        "third_party_facts": _end_sums(
            rules, ends, jnp.concatenate([asked, inverse])[None], others
        ),
    }


def _pair_sums(rules: Rules, pair: Window, asked: Array, inverse: Array) -> dict[str, Array]:
    """The rules that point to the candidate, and the pair's facts by relation and time scale."""
    kinds = _kinds(rules, asked, pair.relation)
    rate = _at(rules.rate, kinds * rules.rate.shape[-1] + lag_band(rules.scales, pair.lag))
    side = np.arange(-1, 2)[:, None, None] == jnp.sign(pair.lag)[None]
    rates = side * (_PER_RATE * pair.weight * rate)[None]
    weights = [
        1.0,
        pair.relation == asked,
        pair.relation == inverse,
        _PER_SHARE * _at(rules.affinity, kinds),
    ]
    sums = _weighted_sums(weights, _decay(rules.scales, pair))
    return {"rule_rates": rates.sum(axis=1), "best_rule": rates.max(axis=1), "pair_facts": sums}


def _end_sums(rules: Rules, ends: Window, role: Array, other: Array) -> Array:
    """What h and c each do with third entities, and with those that are close to the other."""
    same = ends.relation == role
    weights = [1.0, same, _PER_SHARE * _at(rules.alongside, _kinds(rules, role, ends.relation))]
    for table in (rules.partners, rules.companions):
        close = _PER_SHARE * _at(table, slot(table, other, ends.tail))
        weights += [close, close * same]
    sums = _weighted_sums(weights, _decay(rules.scales[:3], ends))
    # The first three sums for h are the same for all its candidates, so they speak for none.
    shared = np.outer(np.arange(len(weights)) < 3, [True, False])[:, None, :, None]
    return jnp.where(shared, jax.lax.stop_gradient(sums), sums)


def _decay(scales: Array, window: Window) -> Float[Array, "rates slots *groups rows"]:
    """Each fact's weight in the same time step, and then fading with its lag at each scale."""
    rates = jnp.concatenate([np.full(1, 1e30, np.float32), 1 / scales]).reshape(
        -1, *[1] * window.lag.ndim
    )
    return window.weight[None] * jnp.exp(-rates * abs(window.lag)[None])


def _weighted_sums(weights: list[Any], decay: Array) -> Array:
    stacked = jnp.stack([jnp.broadcast_to(1.0 * weight, decay.shape[1:]) for weight in weights])
    return _PER_FACT * (stacked[:, None] * decay[None]).sum(axis=2)


def _other_ends(rows: Candidates) -> Int[Array, "1 2 rows"]:
    return jnp.stack([rows.tail, rows.head])[None]


def _kinds(rules: Rules, candidate: Array, evidence: Array) -> Array:
    return _at(rules.kind, candidate) * len(rules.share) + _at(rules.kind, evidence)


def _at(table: Array, index: Array) -> Array:
    """Entries by flat index. An empty slot may point outside the table."""
    return jnp.take(table.ravel(), index, mode="clip")
