"""The local reference: the same network, trained on the target city's own labels.

It has no buffer between its training and validation rows, and is context rather than an upper bound.
"""

from streetshift.settings.base import Section, Share
from streetshift.transfer.method import Access, FitData, Fitted, Method, Run
from streetshift.transfer.neural.network import predict
from streetshift.transfer.neural.training import fit_network


class Options(Section):
    validation_share: Share


def fit(data: FitData, options: Options, run: Run) -> Fitted:
    return fit_network(data, run)


METHOD = Method(Access.LOCAL, fit, predict, Options)
