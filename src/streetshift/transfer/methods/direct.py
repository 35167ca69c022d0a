"""Direct transfer: the network trained on the source cities alone."""

from streetshift.transfer.methods.base import Access
from streetshift.transfer.methods.training import network_method

METHOD = network_method(Access.SOURCE)
