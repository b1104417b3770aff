"""Choose how many components to keep, and drag over the outlier map to see why rows stand out.

Run it with: marimo edit examples/marimo_notebook.py
"""

import marimo

app = marimo.App(width="medium")


@app.cell
def _():
    import marimo as mo

    import polars_pca as ppca

    return mo, ppca


@app.cell
def _(mo):
    count = mo.ui.slider(1, 4, value=2, label="Components", show_value=True)
    robust = mo.ui.checkbox(label="Robust")
    mo.hstack([count, robust], justify="start")
    return count, robust


@app.cell
def _(count, mo, ppca, robust):
    swiss = ppca.datasets.swiss()
    fit = swiss.pca.fit(label="District", n_components=count.value, robust=robust.value)
    chart = mo.ui.altair_chart(fit.plot.outliers())
    mo.hstack([chart, fit], justify="start")
    return chart, fit


@app.cell
def _(chart, fit):
    # Explain the brushed rows, or with no brush all rows: the two farthest from the components.
    farthest = chart.apply_selection(fit.outliers()).top_k(2, by="q")
    fit.plot.deviations(farthest["District"].to_list(), measure="q") if len(farthest) else None
    return (farthest,)


if __name__ == "__main__":
    app.run()
