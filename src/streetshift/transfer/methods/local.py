"""The local reference: the same network, trained on the target city's own labels.

It has no buffer between its training and validation rows, and is context rather than an upper bound.
"""

from streetshift.settings.base import Section, Share
from streetshift.transfer.methods.base import Access
from streetshift.transfer.methods.training import network_method


class Options(Section):
    validation_share: Share


METHOD = network_method(Access.LOCAL, options=Options)
