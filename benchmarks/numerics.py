"""Six numerical programs in plain NumPy. A staged cell and NumPy run the same text, and Numba too where it can."""

import textwrap

import numpy as np

from .measure import wrap_cell

PROGRAMS = {
    "k-means": """
        centers = points[:k].copy()
        for step in range(steps):
            nearest = ((points[:, None, :] - centers[None, :, :]) ** 2).sum(axis=2).argmin(axis=1)
            totals = np.zeros_like(centers)
            np.add.at(totals, nearest, points)
            centers = totals / np.bincount(nearest, minlength=k)[:, None]
        result = np.abs(centers).sum()
    """,
    "conjugate gradient": """
        result = 0.0
        for b in right_sides:
            x, r, p = np.zeros_like(b), b.copy(), b.copy()
            error = r @ r
            while error > 1e-20:
                ap = a @ p
                alpha = error / (p @ ap)
                x += alpha * p
                r -= alpha * ap
                previous, error = error, r @ r
                p = r + error / previous * p
            result += np.linalg.norm(x)
    """,
    "PageRank": """
        rank = np.full(n, 1 / n)
        for step in range(steps):
            contributions = rank / degrees
            new = 0.15 / n + 0.85 * np.bincount(targets, contributions[sources], n)
            change = np.abs(new - rank).sum()
            rank = new
        result = rank.max() + change
    """,
    "heat stencil": """
        u = start.copy()
        for step in range(steps):
            u[1:-1, 1:-1] += 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
        result = (u * u).sum()
    """,
    "edit distance": """
        d = np.zeros((len(s) + 1, len(t) + 1), np.int64)
        d[:, 0], d[0, :] = np.arange(len(s) + 1), np.arange(len(t) + 1)
        for i in range(1, len(s) + 1):
            for j in range(1, len(t) + 1):
                cost = 0 if s[i - 1] == t[j - 1] else 1
                d[i, j] = min(d[i - 1, j] + 1, d[i, j - 1] + 1, d[i - 1, j - 1] + cost)
        result = d[-1, -1]
    """,
    "Metropolis sampler": """
        x = np.zeros(width)
        energy, samples = width * 1.0, np.zeros((steps, width))
        for step in range(steps):
            proposal = x + stride * rng.standard_normal(width)
            new = ((proposal * proposal - 1) ** 2).sum()
            if rng.random() < np.exp(energy - new):
                x, energy = proposal, new
            samples[step] = x
        result = (samples * samples).mean()
    """,
}
# Numba has neither `np.add.at` nor a fast broadcast in three axes, so it gets loops.
K_MEANS_FOR_NUMBA = """
    centers = points[:k].copy()
    for step in range(steps):
        totals, counts = np.zeros_like(centers), np.zeros(k)
        for point in points:
            nearest, min_distance = 0, np.inf
            for c in range(k):
                distance = 0.0
                for axis in range(len(point)):
                    distance += (point[axis] - centers[c, axis]) ** 2
                if distance < min_distance:
                    nearest, min_distance = c, distance
            totals[nearest] += point
            counts[nearest] += 1
        centers = totals / counts.reshape(k, 1)
    result = np.abs(centers).sum()
"""
SIZES = [f"{name}, {scale}" for name in PROGRAMS for scale in ("small", "large")]
TOLERANCE = 3e-2  # the sampler's generators differ


def describe_workload(size):
    return size[0].upper() + size[1:]


def create_data(size):
    name, scale = size.split(", ")
    rng = np.random.default_rng(0)

    def choose_by_scale(small, large):
        return small if scale == "small" else large

    if name == "k-means":
        return name, {
            "points": rng.normal(size=choose_by_scale((1000, 2), (20_000, 16))),
            "k": choose_by_scale(5, 20),
            "steps": choose_by_scale(200, 20),
        }
    if name == "conjugate gradient":
        n = choose_by_scale(64, 1000)
        root = rng.normal(size=(n, n))
        return name, {
            "a": root @ root.T / n + 0.01 * np.eye(n),
            "right_sides": rng.normal(size=(choose_by_scale(200, 2), n)),
        }
    if name == "PageRank":
        n = choose_by_scale(1000, 100_000)
        sources = np.sort(np.append(np.arange(n), rng.integers(0, n, 7 * n)))
        targets = (n * rng.random(len(sources)) ** 2).astype(int)
        return name, {
            "sources": sources,
            "targets": targets,
            "degrees": np.bincount(sources) * 1.0,
            "n": n,
            "steps": choose_by_scale(2000, 50),
        }
    if name == "heat stencil":
        n = choose_by_scale(40, 500)
        return name, {"start": rng.random((n, n)), "steps": choose_by_scale(2000, 200)}
    if name == "edit distance":
        n = choose_by_scale(300, 2000)
        return name, {"s": rng.integers(0, 4, n), "t": rng.integers(0, 4, n + 7)}
    return name, {
        "width": choose_by_scale(2, 30),
        "stride": choose_by_scale(1.0, 0.15),
        "steps": choose_by_scale(100_000, 50_000),
        "rng": rng,
    }


def build_cell_runner(data):
    return wrap_cell(textwrap.dedent(PROGRAMS[data[0]]), {"np": np, **data[1]}, ["result"])


def _define_function(source, inputs):
    body = textwrap.indent(textwrap.dedent(source), "    ")
    namespace = {"np": np}
    exec(f"def program({', '.join(inputs)}):{body}\n    return result", namespace)
    return namespace["program"]


def build_numpy_runner(data):
    program = _define_function(PROGRAMS[data[0]], data[1])
    return lambda: [program(**data[1])]


def build_numba_runner(data):
    import numba

    program = numba.njit(_define_function(K_MEANS_FOR_NUMBA if data[0] == "k-means" else PROGRAMS[data[0]], data[1]))
    return lambda: [program(*data[1].values())]


def build_jax_runner(data):
    from .numerics_jax import build_runner

    return build_runner(*data)
