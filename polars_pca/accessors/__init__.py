"""`fit.plot` and `df.pca.plot`: they gather tidy frames and hand them to `polars_pca.charts`."""
