"""The programs of `numerics`, each as one function for `jax.jit`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def run_k_means(points, k, steps):
    def apply_step(_, centers):
        nearest = ((points[:, None, :] - centers[None, :, :]) ** 2).sum(axis=2).argmin(axis=1)
        return jax.ops.segment_sum(points, nearest, k) / jnp.bincount(nearest, length=k)[:, None]

    return jnp.abs(lax.fori_loop(0, steps, apply_step, points[:k])).sum()


def run_conjugate_gradient(a, right_sides):
    def apply_step(state):
        x, r, p, error = state
        ap = a @ p
        alpha = error / (p @ ap)
        r = r - alpha * ap
        return x + alpha * p, r, r + r @ r / error * p, r @ r

    def solve(b):
        return jnp.linalg.norm(lax.while_loop(lambda s: s[3] > 1e-20, apply_step, (jnp.zeros_like(b), b, b, b @ b))[0])

    return lax.map(solve, right_sides).sum()


def run_pagerank(sources, targets, degrees, n, steps):
    def apply_step(_, state):
        new = 0.15 / n + 0.85 * jax.ops.segment_sum((state[0] / degrees)[sources], targets, n)
        return new, jnp.abs(new - state[0]).sum()

    rank, change = lax.fori_loop(0, steps, apply_step, (jnp.full(n, 1 / n), jnp.float64(1)))
    return rank.max() + change


def run_heat_stencil(start, steps):
    def apply_step(_, u):
        inner = u[1:-1, 1:-1]
        return u.at[1:-1, 1:-1].set(inner + 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * inner))

    return (lax.fori_loop(0, steps, apply_step, start) ** 2).sum()


def compute_edit_distance(s, t):
    def compute_row(above, letter):
        def compute_entry(left, others):
            best = jnp.minimum(left + 1, others)
            return best, best

        first = above[0] + 1
        new = jnp.append(
            first, lax.scan(compute_entry, first, jnp.minimum(above[1:] + 1, above[:-1] + (t != letter)))[1]
        )
        return new, new

    return lax.scan(compute_row, jnp.arange(len(t) + 1), s)[1][-1, -1]


def run_metropolis_sampler(width, stride, steps):
    def apply_step(state, draws):
        (x, energy), (noise, uniform_draw) = state, draws
        proposal = x + stride * noise
        new = ((proposal * proposal - 1) ** 2).sum()
        accepted = uniform_draw < jnp.exp(energy - new)
        x = jnp.where(accepted, proposal, x)
        return (x, jnp.where(accepted, new, energy)), x

    first, second = jax.random.split(jax.random.key(0))
    draws = jax.random.normal(first, (steps, width)), jax.random.uniform(second, (steps,))
    return (lax.scan(apply_step, (jnp.zeros(width), jnp.float64(width)), draws)[1] ** 2).mean()


PROGRAMS = {
    "k-means": run_k_means,
    "conjugate gradient": run_conjugate_gradient,
    "PageRank": run_pagerank,
    "heat stencil": run_heat_stencil,
    "edit distance": compute_edit_distance,
    "Metropolis sampler": run_metropolis_sampler,
}


def build_runner(name, inputs):
    jax.config.update("jax_enable_x64", True)
    arrays = jax.device_put({key: x for key, x in inputs.items() if isinstance(x, np.ndarray)})
    numbers = {key: x for key, x in inputs.items() if isinstance(x, int | float)}
    program = jax.jit(functools.partial(PROGRAMS[name], **numbers))
    return lambda: [float(program(**arrays))]
