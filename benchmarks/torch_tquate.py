"""TQuatE as one would write it in plain PyTorch: the peer that benchmarks/speed.py times."""

import collections
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from quatkg.completion.tquate import TQuatE

Parts = Sequence[Tensor]


def _hamilton(p: Parts, q: Parts) -> Parts:
    (a1, b1, c1, d1), (a2, b2, c2, d2) = p, q
    return (
        a1 * a2 - b1 * b2 - c1 * c2 - d1 * d2,
        a1 * b2 + b1 * a2 + c1 * d2 - d1 * c2,
        a1 * c2 - b1 * d2 + c1 * a2 + d1 * b2,
        a1 * d2 + b1 * c2 - c1 * b2 + d1 * a2,
    )


def _squared(q: Parts) -> Tensor:
    return q[0] * q[0] + q[1] * q[1] + q[2] * q[2] + q[3] * q[3]


class TorchTQuatE(torch.nn.Module):
    """The same model as `settings`, starting from the same `params`."""

    def __init__(self, settings: TQuatE, params: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        self.weights = settings.embedding_weight, settings.time_weight
        self.powers = settings.embedding_power / 2, settings.time_power / 2
        self.tables = torch.nn.ParameterDict(
            {name: torch.tensor(np.array(table)).flatten(1) for name, table in params.items()}
        )

    def rows(self, table: str, ids: Tensor) -> Parts:
        return functional.embedding(ids, self.tables[table]).chunk(4, dim=1)

    def scores(self, facts: Tensor) -> tuple[Tensor, Parts, Parts]:
        """Every entity's score as the tail, the heads and the timed relations."""
        head, turn = self.rows("entity", facts[:, 0]), self.rows("rotation", facts[:, 3])
        inverse_length = _squared(turn).rsqrt()
        a, b, c, d = (part * inverse_length for part in turn)
        turned = _hamilton(
            _hamilton((a, b, c, d), self.rows("relation", facts[:, 1])), (a, -b, -c, -d)
        )
        timed = [x + p.sin() for x, p in zip(turned, self.rows("phase", facts[:, 3]), strict=True)]
        return torch.cat(list(_hamilton(head, timed)), dim=1) @ self.tables["entity"].T, head, timed

    def forward(self, facts: Tensor) -> Tensor:
        """The loss of a batch of facts."""
        logits, head, timed = self.scores(facts)
        factors = (head, timed, self.rows("entity", facts[:, 2]))
        size = sum((_squared(q) ** self.powers[0]).sum() for q in factors) / len(facts)
        steps = (self.tables["rotation"] + self.tables["phase"]).diff(dim=0)
        roughness = (_squared(steps.chunk(4, dim=1)) ** self.powers[1]).sum() / len(steps)
        fit = functional.cross_entropy(logits, facts[:, 2])
        return fit + self.weights[0] * size + self.weights[1] * roughness


def known_answers(facts: np.ndarray) -> dict[tuple[int, int, int], list[int]]:
    """The tails of each (head, relation, time)."""
    known = collections.defaultdict(list)
    for head, relation, tail, time in facts.tolist():
        known[head, relation, time].append(tail)
    return known


@torch.no_grad()
def filtered_ranks(
    model: TorchTQuatE,
    facts: np.ndarray,
    known: Mapping[tuple[int, int, int], list[int]],
    size: int,
) -> np.ndarray:
    """The usual evaluator: scores `size` queries at a time, and filters each one in a loop."""
    ranks = []
    for rows in np.split(facts, range(size, len(facts), size)):
        batch = torch.tensor(rows, dtype=torch.long, device=model.tables["entity"].device)
        logits = model.scores(batch)[0]
        targets = logits.gather(1, batch[:, 2:3])
        for i, (head, relation, _, time) in enumerate(rows.tolist()):
            logits[i, known[head, relation, time]] = -torch.inf
        ranks.append(1 + (logits > targets).sum(dim=1))
    return torch.cat(ranks).cpu().numpy()
