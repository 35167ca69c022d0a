from streetshift.errors import UserError as UserError
from streetshift.use.audit import audit as audit
from streetshift.use.map import map_means as map_means
from streetshift.use.model import PhotoModel as PhotoModel
from streetshift.use.model import TableModel as TableModel
from streetshift.use.model import load as load
from streetshift.use.rate import rate as rate

__version__: str
