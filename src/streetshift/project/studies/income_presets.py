"""The census-income study at the protocol's budget."""

PAPER: dict[str, object] = {
    "income.windows": ["2020-2022", "2018-2022", "all"],
    "income.models.grids.random_forest.n_estimators": [200],
}
