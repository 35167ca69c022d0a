"""Ridge or logistic regression on the source cities."""

from streetshift.transfer.classical.linear import LinearOptions, fit_linear, predict
from streetshift.transfer.method import Access, FitData, Fitted, Method, Run


def fit(data: FitData, options: LinearOptions, run: Run) -> Fitted:
    return fit_linear(data, options)


METHOD = Method(Access.SOURCE, fit, predict, LinearOptions, seeded=False)
