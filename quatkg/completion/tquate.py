"""TQuatE (Cai et al., 2024). Equation numbers are the paper's."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from quatkg import quaternion
from quatkg.completion.model import Ids, Model, Rows, mapped_rows, register


@register("tquate")
class TQuatE(Model):
    """Rotates each relation by the time, and adds a periodic term.

        w(r, τ)        = u_τ ⊗ q_r ⊗ conj(u_τ) + sin(p_τ),  u_τ = q_τ / |q_τ|
        score(h,r,t,τ) = (q_h ⊗ w(r, τ)) · q_t

    Attributes:
        periodic: Whether to add sin(p_τ). False is the paper's ablation.
        rotation_init: The real part of q_τ at the start. Above zero, every rotation starts near
            the identity, and a larger value makes it turn more slowly.
        smooth_apart: Whether to smooth q_τ and p_τ each. Eq. 9 smooths their sum, which lets the
            noise in one cancel the noise in the other.
    """

    periodic: bool = True
    rotation_init: float = 3.0
    smooth_apart: bool = True

    def setup(self) -> None:
        """Adds q_τ and p_τ."""
        super().setup()
        self.rotation = self.table("rotation", self.sizes.times, self.first_rotation())
        if self.periodic:
            self.phase = self.table("phase", self.sizes.times)

    def first_rotation(self) -> float:
        """The real part of q_τ at the start."""
        return self.rotation_init

    def turn(self, time: Ids) -> Rows:
        """u_τ."""
        return mapped_rows(quaternion.normalize, self.rotation, time)

    def timed_relation(self, relation: Ids, time: Ids) -> Rows:
        """w(r, τ) (Eq. 5 and 6)."""
        turned = quaternion.rotate(self.relation[relation], self.turn(time))
        return turned + mapped_rows(jnp.sin, self.phase, time) if self.periodic else turned

    def __call__(self, head: Rows, relation: Ids, time: Ids) -> tuple[Rows, Rows]:
        """q_h ⊗ w(r, τ), the left side of Eq. 7, and w(r, τ)."""
        timed = self.timed_relation(relation, time)
        return quaternion.hamilton(head, timed), timed

    def time_penalty(self) -> Float[Array, ""]:
        """Eq. 9, or its two halves apart."""
        if not self.periodic:
            return self.roughness(self.rotation)
        if self.smooth_apart:
            return self.roughness(self.rotation) + self.roughness(self.phase)
        return self.roughness(self.rotation + self.phase)


@register("tquate-scaled")
class ScaledTQuatE(TQuatE):
    """Not the paper's score: u_τ is q_τ itself, so time also scales each relation, by |q_τ|².

    q_τ starts at 1, whatever `rotation_init` is.
    """

    def turn(self, time: Ids) -> Rows:
        """q_τ."""
        return self.rotation[time]

    def first_rotation(self) -> float:
        """1, so that no relation is scaled at the start."""
        return 1.0
