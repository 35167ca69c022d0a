"""All of params.yaml."""

from collections.abc import Mapping
from typing import Any

from streetshift.errors import UserError
from streetshift.settings.base import PARAMS, Generated, Section, Studies, unknown_key
from streetshift.settings.compute import Compute
from streetshift.settings.income import IncomeSettings
from streetshift.settings.lifelong import LifelongSettings
from streetshift.settings.methods import OwnMethods
from streetshift.settings.photos import PhotoSettings
from streetshift.settings.transfer import TransferSettings

SECTIONS: tuple[type[Section], ...] = (
    Studies,
    Generated,
    Compute,
    OwnMethods,
    TransferSettings,
    PhotoSettings,
    LifelongSettings,
    IncomeSettings,
)


def check_params(params: Mapping[str, Any]) -> None:
    known = ["code", *(section.key for section in SECTIONS)]
    for key in params:
        if key not in known:
            raise UserError(f"{PARAMS}: {unknown_key(str(key), known)}")
    if not isinstance(params.get("code"), str):
        raise UserError(f"{PARAMS}: code must name the folder that stands for streetshift's source.")
    for section in SECTIONS:
        section.from_params(params)
