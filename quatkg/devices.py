"""Work that is split across devices with `pmap`. With one device, it is plain `jit`.

Outside a compiled function, a split array has a leading axis with one part for each of this host's
devices, as `pmap` takes and returns it. With one device it has no such axis.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import Array, Bool, Int, Shaped

AXIS = "devices"


@dataclasses.dataclass(frozen=True)
class Devices:
    """The first `count` devices, or with several hosts, all of them."""

    count: int = 1

    @classmethod
    def visible(cls) -> "Devices":
        """Every device of every host, or the one that `jax.default_device` has chosen."""
        return cls(jax.device_count() if jax.default_device.value is None else 1)

    def local(self) -> list[Any]:
        """Those of the devices that this host has."""
        chosen = jax.default_device.value
        if self.count > 1 or chosen is None:
            return jax.local_devices()[: self.count]
        return jax.local_devices(backend=chosen)[:1] if isinstance(chosen, str) else [chosen]

    # Inside a compiled function.

    def sum(self, part: Any) -> Any:
        """The sum of each device's part. Every device is taken to use it in the same way."""
        return part if self.count == 1 else _sum(part)

    def total(self, parts: Any) -> Any:
        """The sum along the first axis of each array, and across the devices."""
        return self.sum(jax.tree.map(lambda part: part.sum(0), parts))

    def vmap(self, function: Callable[..., Any], in_axes: Any = 0) -> Callable[..., Any]:
        """`jax.vmap`, for a function with decompositions.

        A batch of those would deadlock the pool of threads that several CPU devices share, so
        they take one at a time.
        """
        if self.count > 1 and jax.default_backend() == "cpu":
            function = jax.custom_batching.sequential_vmap(function)
        return jax.vmap(function, in_axes)

    def shared(self, whole: Any) -> Any:
        """A value that all devices have, and each uses in its own way. Its gradients add up."""
        return whole if self.count == 1 else _shared(whole)

    def max(self, part: Any) -> Any:
        """The largest of each device's part. It has no gradient."""
        return part if self.count == 1 else jax.lax.pmax(part, AXIS)

    def concatenate(self, part: Shaped[Array, "..."], axis: int) -> Shaped[Array, "..."]:
        """Each device's part, in order."""
        return part if self.count == 1 else jax.lax.all_gather(part, AXIS, axis=axis, tiled=True)

    def offset(self, rows: int) -> Int[Array, ""] | int:
        """The first row that this device holds, of a table of which each holds `rows`."""
        return 0 if self.count == 1 else jax.lax.axis_index(AXIS) * rows

    def locate(
        self, rows: int, ids: Int[Array, "*ids"]
    ) -> tuple[Int[Array, "*ids"], Bool[Array, "*ids"] | bool]:
        """Where rows of such a table lie in this device's part, and whether they do."""
        if self.count == 1:
            return ids, True
        places = ids - self.offset(rows)
        return places.clip(0, rows - 1), (places >= 0) & (places < rows)

    def collect(
        self, found: Shaped[Array, "..."], held: Bool[Array, "..."] | bool
    ) -> Shaped[Array, "..."]:
        """Each row from the device that holds it, given what each found where `locate` said."""
        if isinstance(held, bool):
            return found
        return self.sum(jnp.where(jnp.expand_dims(held, range(held.ndim, found.ndim)), found, 0))

    def lookup(
        self, part: Shaped[Array, "held ..."], ids: Int[Array, "..."]
    ) -> Shaped[Array, "..."]:
        """`table[ids]` on every device, where `part` is this device's share of the table."""
        places, held = self.locate(len(part), ids)
        return self.collect(part[places], held)

    # Outside.

    def compiled(
        self,
        function: Callable[..., Any],
        static: int,
        split: int,
        whole: int,
        donate: bool = False,
    ) -> Any:
        """Compiles a function of so many static, split and whole arguments, in that order.

        Its results are split. If `donate`, it consumes the first split argument.
        """
        roles = ("static",) * static + ("split",) * split + ("whole",) * whole
        return _compiled(self.count > 1, function, roles, (static,) * donate)

    def put(self, part: Callable[[int], Any]) -> Any:
        """A tree of split arrays, of which device k holds `part(k)`."""
        if self.count == 1:
            return jax.device_put(part(0))
        local, parts = self.local(), []
        for k, device in enumerate(local, jax.process_index() * len(local)):
            with jax.default_device(device):
                parts.append(jax.device_put(jax.tree.map(lambda x: x[None], part(k)), device))
        sharding = jax.NamedSharding(jax.sharding.Mesh(np.array(local), (AXIS,)), jax.P(AXIS))

        def stack(*arrays: Array) -> Array:
            shape = (len(arrays), *arrays[0].shape[1:])
            return jax.make_array_from_single_device_arrays(shape, sharding, arrays)

        return jax.tree.map(stack, *parts)

    def first(self, split: Any) -> Any:
        """One device's part of each array, in NumPy: the whole, where they all hold the same."""
        if self.count == 1:
            return jax.device_get(split)
        return jax.tree.map(lambda array: np.asarray(array.addressable_data(0))[0], split)

    def parts(self, split: Shaped[Array, "..."]) -> Sequence[np.ndarray]:
        """Every device's part, in NumPy. With several hosts, all must call it."""
        if self.count == 1:
            return [np.asarray(split)]
        local = np.asarray(split)
        if jax.process_count() > 1:
            # In pieces, so that no device has to hold the whole.
            flat = local.reshape(len(local), -1)
            pieces = np.array_split(flat, min(self.count, flat.shape[1]), axis=1)
            gathered = [multihost_utils.process_allgather(piece, tiled=True) for piece in pieces]
            local = np.concatenate(gathered, axis=1).reshape(self.count, *local.shape[1:])
        return list(local)


ONE = Devices()


@dataclasses.dataclass(frozen=True)
class Ranges:
    """Consecutive rows for each device: device k's are from `bounds[k]` up to `bounds[k + 1]`."""

    bounds: Int[np.ndarray, " bounds"]

    def part(
        self, rows: Shaped[np.ndarray, "rows ..."], k: int, padding: Any = 0
    ) -> Shaped[np.ndarray, "held ..."]:
        """Device k's rows, padded to as many as any device has."""
        own = rows[self.bounds[k] : self.bounds[k + 1]]
        if not (spare := np.diff(self.bounds).max() - len(own)):
            return own
        return np.pad(own, [(0, spare)] + [(0, 0)] * (own.ndim - 1), constant_values=padding)

    def join(
        self, parts: Sequence[Shaped[np.ndarray, "held ..."]]
    ) -> Shaped[np.ndarray, "rows ..."]:
        """The rows that these are the parts of."""
        counts = np.diff(self.bounds)
        return np.concatenate([part[:count] for part, count in zip(parts, counts, strict=True)])


def across(
    split: str, static: str = "", donate: str = ""
) -> Callable[[Any], Callable[[Devices], Any]]:
    """A decorator: given `Devices`, the result is the function, compiled for them.

    Each argument names parameters, with spaces between them. Every device gets the rest whole.
    """

    def decorate(function: Callable[..., Any]) -> Callable[[Devices], Any]:
        names = list(inspect.signature(function).parameters)
        given = dict.fromkeys(split.split(), "split") | dict.fromkeys(static.split(), "static")
        roles = tuple(given.get(name, "whole") for name in names)
        donated = tuple(map(names.index, donate.split()))
        return lambda devices: _compiled(devices.count > 1, function, roles, donated)

    return decorate


@functools.cache
def _compiled(
    several: bool, function: Any, roles: tuple[str, ...], donated: tuple[int, ...]
) -> Any:
    statics = tuple(place for place, role in enumerate(roles) if role == "static")
    if not several:
        return jax.jit(function, static_argnums=statics, donate_argnums=donated)
    axes = tuple(0 if role == "split" else None for role in roles)
    return jax.pmap(
        function, AXIS, in_axes=axes, static_broadcasted_argnums=statics, donate_argnums=donated
    )


# Every device works out the same loss. Plain `psum` would differentiate the sum of those copies.
@jax.custom_jvp
def _sum(part: Any) -> Any:
    return jax.lax.psum(part, AXIS)


@jax.custom_vjp
def _shared(whole: Any) -> Any:
    return whole


_sum.defjvp(lambda parts, dots: (_sum(*parts), dots[0]))
_shared.defvjp(lambda whole: (whole, None), lambda _, g: (jax.lax.psum(g, AXIS),))
