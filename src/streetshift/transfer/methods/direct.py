"""Direct transfer: the network trained on the source cities alone."""

from streetshift.transfer.methods.base import Access, FitData, Fitted, Method, NoOptions, Run
from streetshift.transfer.methods.network import predict
from streetshift.transfer.methods.training import fit_network


def fit(data: FitData, options: NoOptions, run: Run) -> Fitted:
    return fit_network(data, run)


METHOD = Method(Access.SOURCE, fit, predict)
