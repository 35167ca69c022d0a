"""Boosted trees on the source cities."""

from streetshift.transfer.classical.trees import TreeOptions, fit_trees, predict
from streetshift.transfer.method import Access, FitData, Fitted, Method, Run


def fit(data: FitData, options: TreeOptions, run: Run) -> Fitted:
    return fit_trees(data, options, run.seed)


METHOD = Method(Access.SOURCE, fit, predict, TreeOptions)
