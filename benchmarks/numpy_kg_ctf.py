"""KG-CTF's sweep as a NumPy loop over items, with an M for each item: the benchmark's baseline."""

import dataclasses

import numpy as np
import scipy.linalg

from quatkg.factorization.state import Settings


@dataclasses.dataclass
class Loop:
    """The data and the factors, by item. G is None for an item without links.

    `past` holds each item's UᵀU and XᵀU of older rows, for an online update.
    """

    settings: Settings
    x: list[np.ndarray]
    g: list[np.ndarray | None]
    v: np.ndarray
    r: np.ndarray
    past: tuple[np.ndarray, np.ndarray] | None = None

    def __post_init__(self) -> None:
        rank, dtype = self.settings.rank, self.v.dtype
        self.blank = [np.isnan(x) for x in self.x]
        self.observed = np.array([(~blank).sum(0) for blank in self.blank], dtype)
        self.u = [np.zeros((len(x), rank), dtype) for x in self.x]
        self.q = [np.zeros((len(x), rank), dtype) for x in self.x]
        self.m = [np.zeros((0 if g is None else len(g), rank), dtype) for g in self.g]
        self.s = np.ones((len(self.x), rank), dtype)
        self.h, self.w = np.eye(rank, dtype=dtype), np.ones(len(self.v), dtype)
        self.sweeps = 0

    def sweep(self) -> None:
        """Algorithm 1, with the default's additions where the settings ask for them."""
        c, v, r, w, eye = (
            self.settings,
            self.v,
            self.r,
            self.w,
            np.eye(len(self.h), dtype=self.h.dtype),
        )
        lg, lr, lu, ll = c.graph_weight, c.relational_weight, c.uniqueness_weight, c.l2_weight
        beta = c.momentum if self.sweeps >= 5 else 0.0
        wv = w[:, None] * v
        vwv = v.T @ wv
        v_system, v_target, squares = 0 * eye, 0 * v, 0 * w
        r_system, r_target, qu, norms = ll * eye, 0 * r, 0 * eye, 0.0
        for k, (x, g) in enumerate(zip(self.x, self.g, strict=True)):
            s, u, m, rows = self.s[k], self.u[k], self.m[k], len(x)
            x = np.where(self.blank[k], u @ (v * s).T, x)
            gram = vwv * np.outer(s, s)
            pull, ridge = (lu, c.shrinkage) if rows >= c.rank else (0.0, c.shrinkage + ll)
            target = x @ (wv * s) + self.q[k] @ (pull * self.h)
            new = target @ np.linalg.inv(gram + (pull + ridge) * eye)
            u = self.u[k] = new + beta * (new - u)
            uu, xu = u.T @ u, x.T @ u
            if self.past:
                uu, xu = uu + self.past[0][k], xu + self.past[1][k]
            if c.shrinkage:
                seen = self.observed[k].mean()
                uu += seen * np.linalg.inv(eye + seen / rows / c.shrinkage * gram)

            system, target = vwv * uu + ll * eye, (xu * wv).sum(0)
            if g is not None:
                mean = g / np.maximum(g.sum(0), 1)
                system += lg * (r.T @ r) * (m.T @ m) + lr * len(r) * eye
                target += lg * (g.T @ m * r).sum(0) + lr * (r + mean.T @ m).sum(0)
            new = np.linalg.solve(system, target)
            s = self.s[k] = new + beta * (new - s)
            v_system += uu * np.outer(s, s)
            v_target += xu * s
            squares += np.einsum("ij,ij->j", x, x)

            if g is not None:
                left = lr * mean @ mean.T + ll * np.eye(len(g), dtype=g.dtype)
                target = lg * g @ (r * s) + lr * mean @ (s - r)
                m = self.m[k] = scipy.linalg.solve_sylvester(left, lg * (r * s).T @ (r * s), target)
                r_system += lg * (m * s).T @ (m * s) + lr * eye
                r_target += lg * g.T @ m * s + lr * (s - mean.T @ m)
            if rows >= c.rank:
                norm = rows if c.scale_by_rows else 1
                z, _, pt = np.linalg.svd(u @ self.h.T, full_matrices=False)
                self.q[k] = z @ (norm**0.5 * pt)
                qu, norms = qu + self.q[k].T @ u, norms + norm

        new = np.linalg.solve(v_system + (ll / w)[:, None, None] * eye, v_target[:, :, None])[
            ..., 0
        ]
        v = self.v = new + beta * (new - v)
        self.r, self.h = np.linalg.solve(r_system, r_target.T).T, qu / norms
        if c.feature_weights:
            misfit = squares + ((v @ v_system - 2 * v_target) * v).sum(1)
            self.w = 1 / np.maximum(misfit / self.observed.sum(0), c.noise_floor)
        self.sweeps += 1
