"""The models and the loss in float64 NumPy, one fact at a time. Shares no code with the package.

A quaternion is the 2 x 2 complex matrix [[a + bi, c + di], [-c + di, a - bi]].
"""

import numpy as np


def to_matrix(q):
    a, b, c, d = np.asarray(q, np.float64)
    return np.moveaxis(np.array([[a + 1j * b, c + 1j * d], [-c + 1j * d, a - 1j * b]]), -1, 0)


def from_matrix(m):
    return np.array([m[:, 0, 0].real, m[:, 0, 0].imag, m[:, 0, 1].real, m[:, 0, 1].imag])


def timed_relation(params, relation, time):
    turn = to_matrix(params["rotation"][time])
    turned = from_matrix(turn @ to_matrix(params["relation"][relation]) @ np.linalg.inv(turn))
    return turned + np.sin(params["phase"][time]) if "phase" in params else turned


def scores(params, head, relation, time):
    timed = timed_relation(params, relation, time)
    query = from_matrix(to_matrix(params["entity"][head]) @ to_matrix(timed))
    return np.einsum("epk,pk->e", params["entity"], query)


def norm(x, power):
    return np.sum(np.linalg.norm(x, axis=-2) ** power)


def loss(model, params, facts):
    total = 0.0
    for head, relation, tail, time in facts:
        logits = scores(params, head, relation, time)
        factors = (
            params["entity"][head],
            timed_relation(params, relation, time),
            params["entity"][tail],
        )
        total += np.log(np.exp(logits).sum()) - logits[tail]
        total += model.embedding_weight * sum(norm(x, model.embedding_power) for x in factors)
        h, w, t = (np.sum(x**2, axis=0) for x in factors)
        total += model.duality_weight * np.sum(w * (h + t))
    tables = [params[name] for name in ("rotation", "phase") if name in params]
    steps = np.diff(tables if model.smooth_apart else [sum(tables)], axis=1)
    return total / len(facts) + model.time_weight * norm(steps, model.time_power) / steps.shape[1]


def gradient(function, params, step=1e-6):
    """Central differences in every parameter."""
    grads = {name: np.zeros_like(table) for name, table in params.items()}
    for name, table in params.items():
        for index in np.ndindex(table.shape):
            values = []
            for change in (step, -step):
                moved = table.copy()
                moved[index] += change
                values.append(function({**params, name: moved}))
            grads[name][index] = (values[0] - values[1]) / (2 * step)
    return grads


def rank(logits, answer, left_out):
    rivals = [x for entity, x in enumerate(logits) if entity != answer and entity not in left_out]
    return (
        1 + sum(x > logits[answer] for x in rivals) + sum(x == logits[answer] for x in rivals) / 2
    )
