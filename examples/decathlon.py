"""Decathlon: supplementary rows and columns, and how far to trust a fit. Writes decathlon.html.

The results were compiled for the R package FactoMineR, and factoextra ships them as decathlon2.
"""

import altair as alt
import polars as pl

import polars_pca as ppca

results = ppca.datasets.decathlon()
athletes, latecomers = results.head(23), results.tail(4)

# Rank and points follow from the ten events, so they must not shape the components.
# ddof=0 gives FactoMineR's numbers.
fit = athletes.pca.fit(
    label="Athlete", supplementary=["Rank", "Points", "Competition"], n_components=3, ddof=0
)
# Signs are arbitrary. Turn PC1 so that the better athletes are on the right.
fit = fit.flip(1)
print(fit)

# cos2 says how well the plane shows an event; contribution, how much an event makes a component.
plane = fit.tidy("loadings").filter(pl.col("PC") <= 2)
print(plane.group_by("column", "role").agg(pl.col("cos2").sum()).sort("cos2", descending=True))
print(fit.tidy("loadings", wide="contribution").drop_nulls())
print(fit.tidy("scores").filter(PC=1).sort("contribution", descending=True).head(5))

# Four more athletes are placed on the components without moving them.
print(fit.tidy("scores", data=latecomers, wide=True))

# PC1 is overall ability: it carries the points, and the Olympic field was the stronger one.
print(fit.tidy("associations").filter(pl.col("column").is_in(fit.supplementary), PC=1))
print(fit.tidy("categories").filter(PC=1))

# With 23 athletes only PC1 is firm. The others cannot be told apart, so their bounds are null.
intervals = fit.bootstrap(1000)
print(intervals)
print(intervals.tidy("eigenvalues"))
signed = intervals.tidy("loadings").filter(pl.col("lower") * pl.col("upper") > 0)
print(signed.group_by("PC").agg(events_with_a_sure_sign=pl.len()).sort("PC"))

alt.vconcat(
    fit.plot.circle(arrow_color="cos2")
    | fit.plot.scores(color="Competition", outline="confidence", new_data=latecomers),
    fit.plot.contributions(components=[1, 2])
    | fit.plot.contributions("rows", components=[1, 2], top=10),
    intervals.plot.scree(y="eigenvalue") | intervals.plot.loadings(components=[1, 2]),
).save("decathlon.html")
print("The charts are in decathlon.html")
