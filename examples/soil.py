"""Sites and soil measurements: few rows, small groups and later components. Writes soil.html.

The data is simulated: 18 measurements at 18 sites, three in each of six habitats.
"""

import altair as alt
import numpy as np
import polars as pl

import polars_pca as ppca

HABITATS = ["bog", "dune", "field", "forest", "heath", "meadow"]
MEASUREMENTS = "pH C N P K Ca Mg Na S Fe Mn Zn Cu Al clay silt sand water"

# Four hidden gradients, from strong to faint, set the habitats apart. The units are arbitrary.
random = np.random.default_rng(3)
habitats = np.linalg.qr(random.normal(size=(6, 4)))[0] * [9, 7, 5, 4]
gradients = habitats.repeat(3, axis=0) + random.normal(scale=0.5, size=(18, 4))
values = 50 + gradients @ random.normal(size=(4, 18)) + random.normal(scale=1.5, size=(18, 18))

# A laboratory's sheet has a row for each measurement and a column for each site.
names = [f"{habitat} {plot}" for habitat in HABITATS for plot in (1, 2, 3)]
sheet = pl.DataFrame({"measurement": MEASUREMENTS.split(), **dict(zip(names, values, strict=True))})

# A PCA wants a row for each site. The sheet is square, so no error would say that it is sideways.
sites = sheet.transpose(include_header=True, header_name="site", column_names="measurement")
sites = sites.with_columns(habitat=pl.col("site").str.split(" ").list.first())

# Centring uses up one dimension, so 18 sites give 17 components.
fit = ppca.fit(sites, label="site")
print(fit)

# The rules disagree, as they often do with few rows: parallel analysis is the cautious one.
print(fit.suggest())

# Three sites say little about a habitat's spread, so a 95% ellipse would fill the plot.
# The hull and the enclosing ellipse claim nothing beyond the sites themselves.
alt.vconcat(
    fit.plot.scree(y="eigenvalue", rules=True),
    fit.plot.scores(color="habitat", outline="enclosing", title="Enclosing ellipses")
    | fit.plot.scores(x=3, y=4, color="habitat", outline="hull", title="Hulls, on PC3 and PC4"),
    fit.plot.biplot(color="habitat", size="PC3", label=False, top=8, scree=True),
).save("soil.html")
print("The charts are in soil.html")
