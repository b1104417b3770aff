"""Fit the Swiss districts, print the tables, and draw the four main charts to quickstart.html."""

import polars_pca as ppca

fit = ppca.datasets.swiss().pca.fit(label="District", supplementary="Fertility")

print(fit)
print(fit.tidy("eigenvalues"))
print(fit.tidy("loadings", wide=True))
print(fit.augment())

components = fit.plot.scree() | fit.plot.circle()
districts = fit.plot.scores(color="Fertility") | fit.plot.biplot(color="Fertility")
(components & districts).save("quickstart.html")
print("The charts are in quickstart.html")
