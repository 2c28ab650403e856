"""The models that TQuatE is compared with."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from quatkg import quaternion
from quatkg.completion.model import Ids, Model, Rows, mapped_rows, register


@register("quate")
class QuatE(Model):
    """h ⊗ r/|r|, without time (Zhang et al., 2019). The penalty falls on r before its scaling."""

    def __call__(self, head: Rows, relation: Ids, time: Ids) -> tuple[Rows, Rows]:
        unit = mapped_rows(quaternion.normalize, self.relation, relation)
        return quaternion.hamilton(head, unit), self.relation[relation]


@register("complex")
class ComplEx(Model):
    """h ⊙ r over the complex numbers, without time (Trouillon et al., 2016)."""

    parts: ClassVar[int] = 2

    def timed_relation(self, relation: Ids, time: Ids) -> Rows:
        """What the head is multiplied by."""
        return self.relation[relation]

    def __call__(self, head: Rows, relation: Ids, time: Ids) -> tuple[Rows, Rows]:
        timed = self.timed_relation(relation, time)
        return _complex_product(head, timed), timed


@register("tcomplex")
class TComplEx(ComplEx):
    """h ⊙ r ⊙ τ (Lacroix et al., 2020)."""

    def setup(self) -> None:
        """Adds τ."""
        super().setup()
        self.time = self.table("time", self.sizes.times)

    def timed_relation(self, relation: Ids, time: Ids) -> Rows:
        """r ⊙ τ."""
        return _complex_product(self.relation[relation], self.time[time])

    def time_penalty(self) -> Float[Array, ""]:
        """On Δτ."""
        return self.roughness(self.time)


@register("tntcomplex")
class TNTComplEx(TComplEx):
    """h ⊙ (r ⊙ τ + r′) (Lacroix et al., 2020)."""

    def setup(self) -> None:
        """Adds r′, the part of a relation that time leaves alone."""
        super().setup()
        self.static = self.table("static", 2 * self.sizes.relations)

    def timed_relation(self, relation: Ids, time: Ids) -> Rows:
        """r ⊙ τ + r′."""
        return super().timed_relation(relation, time) + self.static[relation]


@register("teast")
class TeAST(TComplEx):
    """h ⊙ (π r ⊙ τ + (1 + i) φ), with φ = sin|Re p_τ| + i sin|Im p_τ| (Li et al., 2023)."""

    def setup(self) -> None:
        """Adds p_τ."""
        super().setup()
        self.phase = self.table("phase", self.sizes.times)

    def timed_relation(self, relation: Ids, time: Ids) -> Rows:
        """π r ⊙ τ + (1 + i) φ."""

        def spiral(phase: Array) -> Array:
            return _complex_product(jnp.ones_like(phase), jnp.sin(jnp.abs(phase)))

        return jnp.pi * super().timed_relation(relation, time) + mapped_rows(
            spiral, self.phase, time
        )

    def time_penalty(self) -> Float[Array, ""]:
        """On Δτ and Δp_τ together."""
        return self.roughness(jnp.concatenate([self.time, self.phase], axis=1))


def _complex_product(x: Rows, y: Rows) -> Rows:
    (a, b), (c, d) = jnp.unstack(x, axis=1), jnp.unstack(y, axis=1)
    return jnp.stack([a * c - b * d, a * d + b * c], axis=1)
