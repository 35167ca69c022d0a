"""The local reference: the same network, trained on the target city's own labels.

It has no buffer between its training and validation rows, and is context rather than an upper bound.
"""

from streetshift.settings.base import Section, Share
from streetshift.transfer.methods.base import Access, FitData, Fitted, Method, Run
from streetshift.transfer.methods.network import predict
from streetshift.transfer.methods.training import fit_network


class Options(Section):
    validation_share: Share


def fit(data: FitData, options: Options, run: Run) -> Fitted:
    return fit_network(data, run)


METHOD = Method(Access.LOCAL, fit, predict, Options)
