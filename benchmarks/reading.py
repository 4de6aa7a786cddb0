"""Time and peak memory of reading a large table: `python benchmarks/reading.py [ROWS]`."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import dpopt as dp

ACTIONS, SUCCESSORS, WORKBOOK_ROWS, MATRIX_STATES = 4, 5, 50_000, 1000


def table(rows: int, named: bool) -> pd.DataFrame:
    rng, states = np.random.default_rng(0), rows // (ACTIONS * SUCCESSORS)
    pair = np.arange(states * ACTIONS).repeat(SUCCESSORS)
    names = np.array([f"s{s}" for s in range(states)], object) if named else np.arange(states)
    return pd.DataFrame(
        {
            "state": names[pair // ACTIONS],
            "action": pair % ACTIONS,
            "next_state": names[rng.integers(states, size=len(pair))],
            "probability": rng.dirichlet(np.ones(SUCCESSORS), states * ACTIONS).ravel(),
            "reward": rng.normal(size=len(pair)).round(2),
        }
    )


def write(folder: Path, rows: int) -> None:
    numbered, named = table(rows, named=False), table(rows, named=True)
    numbered.to_csv(folder / "numbered.csv", index=False)
    named.to_csv(folder / "named.csv", index=False)
    named.to_csv(folder / "decimal_commas.csv", index=False, sep=";", decimal=",")
    named.to_csv(
        folder / "named.csv.gz", index=False, compression={"method": "gzip", "compresslevel": 1}
    )
    matrix = np.random.default_rng(0).dirichlet(np.ones(MATRIX_STATES), MATRIX_STATES)
    states = [f"s{s}" for s in range(MATRIX_STATES)]
    pd.DataFrame(matrix, states, states).assign(cost=1).to_csv(folder / "matrix.csv")
    numbered.to_parquet(folder / "numbered.parquet")
    named.to_parquet(folder / "named.parquet")
    table(WORKBOOK_ROWS, named=True).to_excel(folder / f"{WORKBOOK_ROWS}_rows.xlsx", index=False)


def measure(how: str, path: Path) -> None:
    dp.MDP.from_table(table(10_000, named=True))  # loads the compiled kernels
    frame = pd.read_parquet(path) if how == "from_table" else None
    run = {
        "dp.read": lambda: dp.read(path),
        "from_table": lambda: dp.MDP.from_table(frame),
        "pandas.read_csv": lambda: pd.read_csv(path),
        "openpyxl": lambda: pd.read_excel(path, engine="openpyxl"),
    }[how]
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    run()
    seconds = time.perf_counter() - started
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1e3
    size = path.stat().st_size / 1e6
    print(
        f"{how:16}{path.name:20}{size:5.0f} MB on disk{seconds:7.2f} s{grown:7.0f} MB more memory"
    )


def main(rows: int) -> None:
    """Every step has its own process, so that each peak is its own."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, __file__, "write", folder, str(rows)], check=True)
        files = sorted(Path(folder).iterdir())
        runs = [("dp.read", path) for path in files]
        runs += [("from_table", path) for path in files if path.suffix == ".parquet"]
        runs += [("pandas.read_csv", Path(folder, name)) for name in ("named.csv", "numbered.csv")]
        runs += [("openpyxl", path) for path in files if path.suffix == ".xlsx"]
        for how, path in runs:
            subprocess.run([sys.executable, __file__, how, path], check=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", folder, rows]:
            write(Path(folder), int(rows))
        case [how, path]:
            measure(how, Path(path))
        case rows:
            main(int(rows[0]) if rows else 5_000_000)
