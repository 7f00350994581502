"""Time `TableReader` from its construction to its last batch, beside `pandas`, which loads the whole file."""

import concurrent.futures
import multiprocessing
import pathlib
import resource
import sys
import tempfile
import time

import numpy as np
import pandas as pd

from netbuilder.control import LocalSession, TableReader, TaskGroup, pipe
from netbuilder.errors import RunError

PIXEL_NAMES = [f"p{index}" for index in range(784)]
CASES = {
    "small.csv": "CSV, 150 rows of 5 floats",
    "mixed.csv": "CSV, 1,000,000 rows of 5 mixed columns",
    "floats.csv": "CSV, 300,000 rows of 16 floats",
    "pixels.csv": "CSV, 20,000 rows of 784 integers as a vector",
    "floats.parquet": "Parquet, 1,000,000 rows of 32 floats",
}
BATCH_SIZES = [256, 8192]


def write_files(directory):
    generator, row_count = np.random.default_rng(0), 1_000_000
    floats = pd.DataFrame(generator.normal(size=(row_count, 32))).add_prefix("x")
    floats.to_parquet(directory / "floats.parquet")
    floats.iloc[:300_000, :16].round(5).to_csv(directory / "floats.csv", index=False)
    for name in "small.csv", "warmup.csv":
        floats.iloc[:150, :5].to_csv(directory / name, index=False)
    mixed = {
        "id": np.arange(row_count),
        "user": generator.integers(0, 10**6, row_count),
        "price": generator.integers(0, 10**4, row_count) / 100,
        "city": generator.choice(["Paris", "Köln", "New York, NY"], row_count),
        "is_paid": generator.random(row_count) < 0.5,
    }
    pd.DataFrame(mixed).to_csv(directory / "mixed.csv", index=False)
    pixels = generator.integers(0, 256, (20_000, len(PIXEL_NAMES)))
    pd.DataFrame(pixels, columns=PIXEL_NAMES).to_csv(directory / "pixels.csv", index=False)


def read_batches(path, batch_size):
    columns = {"image": PIXEL_NAMES} if path.stem == "pixels" else None
    with TaskGroup() as group:
        pipe(TableReader(path, batch_size, columns), processor=lambda batch: None)
    LocalSession().run(group)


def read_with_pandas(path):
    return pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)


def measure_read(read, path, *arguments):
    """Return the processor time and the peak memory of `read`, as a table cell."""
    read(path.with_name("warmup.csv"), *arguments)
    start = time.process_time()
    try:
        read(path, *arguments)
    except RunError:
        return "fails"
    seconds = time.process_time() - start
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"{seconds:.3g} s, {peak_bytes / 1e6:.0f} MB"


def run_in_new_process(function, *arguments):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def main(directory):
    run_in_new_process(write_files, directory)
    print("| File | Batches of 256 | Batches of 8,192 | pandas |\n|---|--:|--:|--:|")
    for name, description in CASES.items():
        cells = [run_in_new_process(measure_read, read_batches, directory / name, size) for size in BATCH_SIZES]
        cells.append(run_in_new_process(measure_read, read_with_pandas, directory / name))
        print(f"| {description} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory_name:
        main(pathlib.Path(directory_name))
