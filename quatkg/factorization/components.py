"""What the components are worth, and the order and signs in which they are shown."""

import numpy as np
from jaxtyping import Float, Int

from quatkg.factorization.fitting import Factors
from quatkg.factorization.packing import series_sums


def strengths(
    factors: Factors, lengths: Int[np.ndarray, " items"]
) -> Float[np.ndarray, "items rank"]:
    """The root mean square of each component in each item's series, however U, S and V scale."""
    power = np.stack([series_sums(u**2, lengths) / lengths for u in factors.u], axis=1)
    return np.abs(factors.s) * np.sqrt(power * (factors.v**2).mean(0))


def by_strength(factors: Factors, lengths: Int[np.ndarray, " items"]) -> Int[np.ndarray, " rank"]:
    """The components, with the strongest over all rows first."""
    return np.argsort(-lengths @ strengths(factors, lengths) ** 2, kind="stable")


def canonical(factors: Factors, order: Int[np.ndarray, " rank"]) -> Factors:
    """The same model, with its components in `order` and the largest loading of each positive."""
    u, q, s, v, h, m, r = factors[:7]
    sign = np.where(v[np.abs(v).argmax(0), np.arange(len(order))] < 0, -1, 1).astype(v.dtype)
    m, r = (None if part is None else part[..., order] for part in (m, r))
    u, q, v, h = u * sign[:, None], q * sign[:, None], v * sign, h * sign
    q, s, v, h = (part[:, order] for part in (q, s, v, h))
    return factors._replace(u=u[order], q=q, s=s, v=v, h=h, m=m, r=r)
