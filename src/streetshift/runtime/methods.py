"""Finding a study's method by name: one of ours, or a file of the user's. And holding it to a contract."""

import ast
import sys
import traceback
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from threading import RLock
from types import ModuleType
from typing import Any, TypeVar

from streetshift.errors import UserError
from streetshift.runtime.hashing import code_listing, text_sha256
from streetshift.settings.base import PARAMS
from streetshift.settings.methods import OWN_METHODS, OwnMethods

# Where a saved model keeps the source of a user's method.
SOURCE_FILE = "method.py"
# Whether a saved model's own code may run; or the only code that may.
Trust = bool | Collection["MethodCode"]
Trial = TypeVar("Trial")

_running = RLock()


@dataclass(frozen=True)
class MethodCode:
    """A user's method travels as its text, so that a worker or a saved model runs just what was fitted."""

    study: str
    name: str
    source: str | None = None
    # Where the source was read, for tracebacks.
    file: str = field(default=SOURCE_FILE, compare=False)

    @property
    def modules(self) -> list[str]:
        return [f"streetshift.{self.study}.methods.{self.name}"] if self.source is None else []

    def load(self) -> Any:
        module = import_module(*self.modules) if self.source is None else _run(self.source, self.file)
        if not hasattr(module, "METHOD"):
            raise UserError(f"The file of the method {self.name} must define METHOD.")
        return module.METHOD

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A worker needs the file's classes for what follows in the same pickle, such as the options."""
        vars(self).update(state)
        if self.source is not None:
            _run(self.source, self.file)

    def described(self) -> dict[str, str]:
        """For a saved model's description."""
        own = {} if self.source is None else {"method_sha256": text_sha256(self.source)}
        return {"method": self.name, **own}

    def save(self, folder: Path) -> None:
        if self.source is not None:
            (folder / SOURCE_FILE).write_bytes(self.source.encode())


@dataclass(frozen=True)
class Registry:
    study: str
    ours: Collection[str]

    def find(self, name: str) -> MethodCode:
        """One of ours, or of the project in the working folder."""
        if name in self.ours:
            return MethodCode(self.study, name)
        files = self._own_files()
        if name not in files:
            known = ", ".join([*self.ours, *files])
            raise UserError(f"{PARAMS}: there is no {self.study} method {name}. Choose from {known}.")
        try:
            ast.parse(source := Path(files[name]).read_text(encoding="utf-8-sig"), files[name])
        except (OSError, UnicodeError, SyntaxError) as error:
            raise UserError(f"{PARAMS}: own_methods.{self.study}.{name} cannot be read: {error}") from error
        return MethodCode(self.study, name, source, files[name])

    def own(self) -> list[MethodCode]:
        return [self.find(name) for name in self._own_files()]

    def saved(self, folder: Path, description: Mapping[str, Any], trust: Trust) -> MethodCode:
        """The method of a saved model. A name selects only among ours, and code runs only if trusted."""
        name, path = description["method"], folder / SOURCE_FILE
        if "method_sha256" not in description:
            if name not in self.ours:
                raise UserError(
                    f"{folder} was saved by another version of streetshift (there is no method {name}). "
                    "Fit it again, or use that version."
                )
            return MethodCode(self.study, name)
        source = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
        if text_sha256(source) != description["method_sha256"]:
            raise UserError(f"{folder} is damaged: {SOURCE_FILE} is missing or has changed. Copy it again.")
        code = MethodCode(self.study, name, source, str(path))
        if trust is False:
            raise UserError(
                f"{folder} was fitted by a method that is no part of streetshift, and using it runs {path}. "
                "If you trust that file, add --trust-code (in Python, trust_code=True)."
            )
        if trust is not True and code not in trust:
            raise UserError(f"{folder} was fitted by other code than the project's {name}. Run `dvc repro`.")
        return code

    def _own_files(self) -> Mapping[str, str]:
        files: Mapping[str, str] = getattr(OwnMethods.load(), self.study) if PARAMS.is_file() else {}
        if taken := [name for name in files if name in self.ours]:
            raise UserError(f"{PARAMS}: own_methods.{self.study}.{taken[0]} is a name of streetshift's own.")
        return files


class BrokenRuleError(Exception):
    """A method does not do what its study's contract asks."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise BrokenRuleError(otherwise)


def try_rules(rules: Iterable[Callable[[Trial], None]], trial: Trial) -> dict[str, str | None]:
    """Each rule's docstring, with what broke the rule, or None."""
    results: dict[str, str | None] = {}
    for rule in rules:
        try:
            rule(trial)
            results[str(rule.__doc__)] = None
        except BrokenRuleError as error:
            results[str(rule.__doc__)] = str(error)
        except Exception as error:
            # A user's method can fail in any way, and its author needs the place.
            frames = traceback.extract_tb(error.__traceback__)
            place = next((f for f in reversed(frames) if f.filename.startswith(OWN_METHODS.name)), frames[-1])
            results[str(rule.__doc__)] = f"{error!r} at {place.filename}, line {place.lineno}"
    return results


def listing_with(methods: Collection[MethodCode], *modules: str) -> str:
    """The `code_listing` of `modules` and of the methods that they find by name, which no import shows."""
    return code_listing([*modules, *(name for m in methods for name in m.modules)], own_sources(methods))


def own_sources(methods: Iterable[MethodCode]) -> dict[str, str]:
    return {f"<{m.study} method {m.name}>": m.source for m in methods if m.source is not None}


@cache
def code_sha256(method: MethodCode, *modules: str) -> str:
    return text_sha256(listing_with([method], *modules))


def _run(source: str, file: str) -> ModuleType:
    """Once a process, as an import is, so that each class in the file is one class wherever it is sent."""
    name = f"own_method_{text_sha256(source)[:16]}"
    with _running:
        if name not in sys.modules:
            module = sys.modules[name] = ModuleType(name)
            module.__file__ = file
            try:
                exec(compile(source, file, "exec", dont_inherit=True), vars(module))
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]
