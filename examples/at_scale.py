"""At scale: Parquet in and out, groups, embeddings, a saved model and Dask. Writes at_scale.html.

The data is simulated, in a temporary folder. The last step needs Dask's `distributed` package.
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs
from distributed import Client

import polars_pca as ppca

FILES, ROWS_PER_FILE, MACHINES, SENSORS = 4, 100_000, 200, 12
sensors = cs.starts_with("sensor")
random = np.random.default_rng(0)


def simulate(folder: Path) -> list[Path]:
    """Write a file a day of readings, in which three hidden causes drive all the sensors."""
    mixing = random.normal(size=(3, SENSORS))
    paths = [folder / f"day_{day}.parquet" for day in range(FILES)]
    for path in paths:
        signal = random.normal(size=(ROWS_PER_FILE, 3)) @ mixing
        values = signal + random.normal(scale=0.5, size=signal.shape)
        frame = pl.DataFrame(values, [f"sensor_{i}" for i in range(SENSORS)], orient="row")
        frame.with_columns(machine=random.integers(MACHINES, size=len(frame))).write_parquet(path)
    return paths


def stream(paths: list[Path], folder: Path) -> ppca.PCA:
    """Fit in one pass over the files and score in another; the rows are never all in memory."""
    readings = pl.scan_parquet(paths)
    fit = readings.pca.fit(sensors, n_components=3, scale=False)  # the sensors share a unit
    print(fit)
    fit.augment().sink_parquet(folder / "scored.parquet")
    print(pl.scan_parquet(folder / "scored.parquet").select("machine", "^PC.*$").head(3).collect())
    return fit


def by_machine(paths: list[Path]) -> None:
    """A PCA for each machine, from the same single pass."""
    fits = pl.scan_parquet(paths).pca.fit(sensors, by="machine", n_components=3)
    print(fits.glance().select("machine", "n_rows", "explained").sort("explained").head(3))


def monitor(fit: ppca.PCA, paths: list[Path], folder: Path) -> None:
    """Save the model, and use it to catch a sensor that has drifted away from the others."""
    fit.save(folder / "model.json")
    model = ppca.load(folder / "model.json")
    healthy = pl.read_parquet(paths[0]).head(10_000)
    drifted = healthy.with_columns(pl.col("sensor_0") + 10)
    for name, rows in {"healthy": healthy, "drifted": drifted}.items():
        print(f"{model.outliers(rows, level=0.999)['outlier'].mean():.1%} of {name} rows flagged")


def shorten_embeddings() -> None:
    """An Array column goes in, and a shorter one comes out."""
    vectors = random.normal(size=(5000, 16)) @ random.normal(size=(16, 256))
    vectors += random.normal(size=vectors.shape)
    documents = pl.DataFrame({"embedding": vectors.astype(np.float32)})
    fit = documents.pca.fit("embedding", n_components=16, scale=False)
    print(fit.augment(array=True, prefix="short").schema)
    print(f"16 of 256 dimensions keep {fit.glance()['explained'].item():.0%} of the variance")


def on_a_cluster(paths: list[Path]) -> ppca.PCA:
    """Each worker reads its own files and sends back only their moments."""
    # Two workers on this machine. For a real cluster, give Client its scheduler's address.
    with Client(n_workers=2, host="127.0.0.1", dashboard_address=None) as client:
        scans = [pl.scan_parquet(path) for path in paths]
        executor = client.get_executor()
        return ppca.fit_partitions(scans, sensors, n_components=3, scale=False, executor=executor)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        paths = simulate(folder)
        fit = stream(paths, folder)
        by_machine(paths)
        monitor(fit, paths, folder)
        shorten_embeddings()
        assert np.allclose(on_a_cluster(paths).tidy("eigenvalues"), fit.tidy("eigenvalues"))
        print("The cluster's model equals the streamed one")
        (fit.plot.scree() | fit.plot.biplot()).save("at_scale.html")
    print("The charts are in at_scale.html")
