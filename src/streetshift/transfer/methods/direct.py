"""Direct transfer: the network trained on the source cities alone."""

from streetshift.transfer.method import Access, FitData, Fitted, Method, NoOptions, Run
from streetshift.transfer.neural.network import predict
from streetshift.transfer.neural.training import fit_network


def fit(data: FitData, options: NoOptions, run: Run) -> Fitted:
    return fit_network(data, run)


METHOD = Method(Access.SOURCE, fit, predict)
