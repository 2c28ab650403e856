"""A synthetic temporal graph with planted patterns, of any size."""

import numpy as np
import pandas as pd

_PLACES = "Amber Birch Cedar Delta Ember Fjord Grove Heath Iris Jade Kelp Larch".split()  # noqa: SIM905
_KINDS = "Bay City Falls Harbour Hills Island Plains Port Ridge Valley".split()  # noqa: SIM905
_RELATIONS = ("visits", "hosts", "supplies", "allies with")
_WEEK = 7
_ERAS = 4


def synthetic_facts(
    entities: int = 120,
    relations: int = 4,
    days: int = 56,
    facts: int = 16_000,
    answers: float = 1.0,
    seed: int = 0,
) -> pd.DataFrame:
    """Distinct facts about invented places, from 2024-01-01 on.

    Relations cycle through four patterns:

    - `visits` is periodic: whom a place visits depends on the day of the week.
    - `hosts` is its inverse: b hosts a on the days when a visits b.
    - `supplies` evolves: each place changes its customers three times.
    - `allies with` never changes.

    Args:
        entities: How many places.
        relations: How many relations. Those past the fourth are numbered.
        days: How many days.
        facts: How many facts to draw.
        answers: The mean number of tails of a (head, relation, day) that has any.
        seed: Decides the patterns and the draw.

    Returns:
        The columns `head`, `relation`, `tail` and `time`.
    """
    rng = np.random.default_rng(seed)
    queries = min(round(facts / answers), entities * relations * days)
    drawn = rng.choice(entities * relations * days, queries, replace=False)
    query = np.sort(np.r_[np.arange(queries), rng.integers(queries, size=facts - queries)])
    nth = np.arange(facts) - np.searchsorted(query, query)
    head, relation, day = np.unravel_index(drawn[query], (entities, relations, days))

    # In each phase a relation moves every place some way along the relation's own cycle of places.
    pattern = relation % len(_RELATIONS)
    inverse = pattern == 1
    source = relation - inverse
    phase = np.select([pattern <= 1, pattern == 2], [day % _WEEK, day * _ERAS // days], 0)
    cycles = rng.permuted(np.tile(np.arange(entities), (relations, 1)), axis=1)
    position = np.argsort(cycles, axis=1)[source, head]
    shifts = [rng.choice(max(entities - 1, _WEEK), _WEEK, replace=False) for _ in range(relations)]
    shift = 1 + np.array(shifts)[source, phase] + nth
    tail = cycles[source, (position + np.where(inverse, -shift, shift)) % entities]

    places = _numbered([f"{place} {kind}" for kind in _KINDS for place in _PLACES], entities)
    dates = (
        (np.datetime64("2024-01-01") + np.arange(days, dtype="timedelta64[D]")).astype(str).tolist()
    )
    columns = {
        "head": (head, places),
        "relation": (relation, _numbered(list(_RELATIONS), relations)),
        "tail": (tail, places),
        "time": (day, dates),
    }
    return pd.DataFrame(
        {
            name: pd.Categorical.from_codes(ids[nth < entities], pd.Index(labels))
            for name, (ids, labels) in columns.items()
        }
    )


def _numbered(names: list[str], count: int) -> list[str]:
    """`count` labels: the names, and then the names again with 2, 3, ... after them."""
    rounds = (divmod(i, len(names)) for i in range(count))
    return [f"{names[i]} {lap + 1}" if lap else names[i] for lap, i in rounds]
