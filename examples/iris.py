"""Iris: a PCA by hand beside the library's, then biplots and a rotation. Writes iris.html.

The data is Anderson's (1935), as Fisher (1936) published it and R ships it.
"""

import altair as alt
import numpy as np
import polars as pl

import polars_pca as ppca

iris = ppca.datasets.iris()
fit = iris.pca.fit()

# By hand, a scaled PCA is the eigendecomposition of the correlation matrix.
x = iris.select(fit.columns).to_numpy()
z = (x - x.mean(axis=0)) / x.std(axis=0, ddof=1)
values, vectors = np.linalg.eigh(z.T @ z / (len(z) - 1))
values, vectors = values[::-1], vectors[:, ::-1]
# An eigenvector's sign is arbitrary. The library makes its largest entry positive.
vectors = vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), range(4)])

print(fit.tidy("eigenvalues").select("PC", "eigenvalue", by_hand=values))
print(fit.tidy("loadings").select("column", "PC", "value", by_hand=vectors.ravel()))
assert np.allclose(fit.transform(), z @ vectors)

# Dividing by n, as princomp does, leaves the correlations and so the eigenvalues alone.
# The standard deviations shrink, so the scores grow by the root of n / (n - 1).
by_n = iris.pca.fit(ddof=0)
assert np.allclose(by_n.tidy("eigenvalues")["eigenvalue"], values)
print(f"First score with ddof=1: {fit.transform()['PC1'][0]:.4f}")
print(f"First score with ddof=0: {by_n.transform()['PC1'][0]:.4f}")

# A biplot in plain Altair. Equal domains on a square keep the angles true.
extent = alt.Scale(domain=[-3.5, 3.5])
plane = {"x": alt.X("PC1", scale=extent, title="PC1"), "y": alt.Y("PC2", scale=extent, title="PC2")}
tips = fit.tidy("loadings", wide=True).with_columns(pl.col("PC1", "PC2") * 3)
flowers = alt.Chart(fit.augment()).mark_point().encode(color="Species", **plane)
variables = alt.Chart(tips).encode(**plane)
shafts = variables.mark_rule().encode(x2=alt.datum(0), y2=alt.datum(0))
names = variables.mark_text(align="left", dx=4).encode(text="column")
by_hand = (flowers + shafts + names).properties(width=400, height=400, title="Plain Altair")

# The same in one call. "form" keeps distances between flowers, "covariance" angles between arrows.
scalings = [
    fit.plot.biplot(color="Species", scaling=scaling, width=400, height=400)
    for scaling in ("form", "symmetric", "covariance")
]

# Varimax turns the plane so that size lies along one component and sepal width along the other.
rotated = fit.keep(2).rotate("varimax")
print(rotated)

page = alt.concat(by_hand, *scalings, rotated.plot.circle(), columns=2)
page.resolve_scale(color="independent").save("iris.html")
print("The charts are in iris.html")
