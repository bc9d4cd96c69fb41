"""Compiles a stage's program into one loop over a chunk of clients."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fedexec.execution import Total
from fedexec.language import Window
from fedexec.strategies._deferred import Program
from fedexec.strategies._jax._layout import Layout
from fedexec.strategies._jax._rewrites import cpu_options, for_cpu
from fedexec.types import Member

_OVER_GROUP: dict[str, Any] = {"add": jnp.sum, "minimum": jnp.min, "maximum": jnp.max}


@functools.lru_cache(maxsize=128)
def compiled_loop(program: Program, layout: Layout, device: Any) -> Any:
    """`_loop` on a device. Call it in 64-bit mode, which totals need."""
    sharding = jax.device_put(np.int32(0), device).sharding
    options = {}
    if device.platform == "cpu":
        program, options = program.rewritten(for_cpu), cpu_options(program.primitives, device)
    # Writing to the totals in place pays only when calls are many and short.
    donated = (2,) if layout.capacity <= 64 else ()
    loop = functools.partial(_loop, program, layout)
    return jax.jit(
        loop,
        in_shardings=sharding,
        out_shardings=sharding,
        donate_argnums=donated,
        compiler_options=options,
    )


def _loop(
    program: Program, layout: Layout, shared: Any, columns: Any, totals: Any, count: Any
) -> Any:
    """Takes a group of clients at a time, folds them into `totals`, and drops what is not kept.

    Each of `columns` has a row a client, or is a `Window` with a start and a length a client.
    """
    width = layout.width

    def for_client(client: Any, totals: Any) -> Any:
        def row(array: Any) -> Any:
            return jax.lax.dynamic_index_in_dim(
                array, client, 0, False, allow_negative_indices=False
            )

        own = [
            Window(c.columns, row(c.start), row(c.length)) if isinstance(c, Window) else row(c)
            for c in columns
        ]
        return program.for_client([*shared, *own], totals)

    def for_group(group: Any, carry: Any) -> Any:
        totals, kept, has_failed = carry
        if width == 1:
            given, outputs, failed = for_client(group, totals)
            outputs = [output[None] for output in outputs]
        else:
            # A short last group repeats a real client, whose copies count for nothing.
            clients = group * width + jnp.arange(width, dtype=np.int32)
            run = jax.vmap(functools.partial(for_client, totals=totals))
            given, outputs, failed = run(jnp.minimum(clients, count - 1))
            reductions = (step.reduction for step in program.reductions)
            given = [*map(functools.partial(_over_group, clients < count), reductions, given)]
        totals = [
            step.reduction.merge(total, new) if isinstance(step.reduction, Total) else new
            for step, total, new in zip(program.reductions, totals, given, strict=True)
        ]
        kept = [
            jax.lax.dynamic_update_slice_in_dim(rows, output, group * width, 0)
            for rows, output in zip(kept, outputs, strict=True)
        ]
        return totals, kept, has_failed | failed.any()

    shapes = jax.eval_shape(for_client, np.int32(0), totals)[1] if program.kept else []
    kept = [jnp.zeros((layout.capacity, *shape.shape), shape.dtype) for shape in shapes]
    groups = (count + width - 1) // width
    return jax.lax.fori_loop(np.int32(0), groups, for_group, (totals, kept, np.False_))


def _over_group(is_real: Any, total: Any, terms: Member) -> Member:
    return tuple(
        _OVER_GROUP[operation](jnp.where(is_real.reshape(-1, *[1] * len(shape)), term, start), 0)
        for (operation, shape, start), term in zip(total.slots, terms, strict=True)
    )
