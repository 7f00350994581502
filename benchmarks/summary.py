"""The table that compares netbuilder with the fastest peer of each workload."""

import statistics

SYSTEM_TITLES = {
    "cell": "netbuilder, staged cell",
    "plan": "netbuilder, Caffe2-style plan",
    "numpy": "NumPy",
    "numba": "Numba",
    "jax": "JAX jit",
    "torch": "PyTorch eager",
    "inductor": "torch.compile",
    "onnxruntime": "ONNX Runtime",
    "caffe2": "Caffe2",
}
OWN_SYSTEMS = ("cell", "plan")
COMPILING_PEERS = ("numba", "jax", "inductor", "onnxruntime")
# These are compared with the least among the peers that compile.
COSTS = {
    "First run, ms": lambda item: item["first_seconds"] * 1e3,
    "With import, ms": lambda item: (item["import_seconds"] + item["first_seconds"]) * 1e3,
    "Peak memory, MB": lambda item: item["peak_bytes"] / 1e6,
}


def print_summary(results):
    """`results` has, for the title of each workload, the measurements by system."""
    print(f"\n| Workload | Cell, ms | Plan, ms | Fastest peer | Its ms | Ratio | {' | '.join(COSTS)} |")
    print("|---|--:|--:|---|--:|--:|" + "--:|" * len(COSTS))
    ratios = {system: [] for system in OWN_SYSTEMS}
    for title, measurements in results.items():
        own = {system: measurements[system] for system in OWN_SYSTEMS if system in measurements}
        peers = {system: item for system, item in measurements.items() if system not in OWN_SYSTEMS}
        if not (own and peers):
            continue
        peer_name = min(peers, key=lambda system: peers[system]["later_seconds"])
        peer = peers[peer_name]
        for system, item in own.items():
            ratios[system].append(peer["later_seconds"] / item["later_seconds"])
        compiling_peers = [peers[system] for system in COMPILING_PEERS if system in peers] or [peer]
        first = next(iter(own.values()))
        cells = [
            title,
            *(format_milliseconds(own[system]) if system in own else "" for system in OWN_SYSTEMS),
            SYSTEM_TITLES[peer_name],
            format_milliseconds(peer),
            ", ".join(f"{ratios[system][-1]:.2f}" for system in own),
            *(f"{get_cost(first):,.0f} ({min(map(get_cost, compiling_peers)):,.0f})" for get_cost in COSTS.values()),
        ]
        print(f"| {' | '.join(cells)} |")
    for system, values in ratios.items():
        if values:
            print(f"\nGeometric mean for {SYSTEM_TITLES[system]}: {statistics.geometric_mean(values):.2f}")


def format_milliseconds(measurement):
    milliseconds = measurement["later_seconds"] * 1e3
    return f"{milliseconds:.3g}" if milliseconds < 999 else f"{milliseconds:,.0f}"
