"""Units matter to a covariance PCA, and not to a correlation PCA. Writes units.html."""

import altair as alt
import numpy as np
import polars as pl

import polars_pca as ppca

# The same decathlon twice: with the high jump in millimetres, and in metres.
metres = ppca.datasets.decathlon().drop("Rank", "Points")
millimetres = metres.with_columns(pl.col("High.jump") * 1000)
frames = {"High jump in millimetres": millimetres, "High jump in metres": metres}

rows = []
for title, frame in frames.items():
    covariance, correlation = frame.pca.fit(scale=False), frame.pca.fit()

    # Without scaling, the column with the largest variance takes the first component for itself.
    leader = covariance.tidy("loadings").filter(PC=1).top_k(1, by="contribution")
    print(title)
    print(frame.pca.describe().select("column", "variance").sort("variance", descending=True))
    print(f"Unscaled, {leader['column'].item()} makes {leader['contribution'].item():.0%} of PC1\n")

    style = {"color": "Competition", "width": 360, "height": 320}
    rows.append(
        frame.pca.plot.variances(title=title, width=200)
        | covariance.plot.biplot(title="Covariance PCA", top=4, **style)
        | correlation.plot.biplot(title="Correlation PCA", **style)
    )

# Scaling divides the units out, so every score is the same.
assert np.allclose(millimetres.pca.fit().transform(), metres.pca.fit().transform())

alt.vconcat(*rows).save("units.html")
print("The charts are in units.html")
