"""Running the Great Expectations suites in expectations/ over tables of facts."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations.data_context.data_context.context_factory import project_manager
from great_expectations.data_context.types.base import ProgressBarsConfig
from great_expectations.exceptions import DataContextRequiredError, GreatExpectationsError
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

from streetshift.datasets.provenance import synthetic_mark
from streetshift.errors import UserError
from streetshift.gates.receipt import SUITES, checked_content, receipt_path
from streetshift.runtime.files import read_json, write_json
from streetshift.runtime.progress import log

_EXAMPLES = 3


def pass_gate(study: str, facts: Mapping[str, pd.DataFrame], *, synthetic: bool) -> None:
    """Check the facts against the project's suites, and leave a receipt only if every rule holds."""
    receipt_path(study).unlink(missing_ok=True)
    passed = check_facts(study, facts, SUITES)
    receipt = {"checked_sha256": checked_content(study, list(facts)), "suites": passed}
    write_json(receipt_path(study), synthetic_mark(synthetic) | receipt)
    log.info(f"The {study} gate passed: {sum(len(suite['rules']) for suite in passed.values())} rules.")


def check_facts(study: str, facts: Mapping[str, pd.DataFrame], suites: Path) -> dict[str, dict[str, Any]]:
    """Validate each table against the suite of its name in that folder. A broken rule is a `UserError`.

    Each table has a `subject` column that tells the user which row, city or feature a fact is about.
    Returns, for each suite, the number of `facts` and the `rules` that they passed.
    """
    failures: list[str] = []
    passed: dict[str, dict[str, Any]] = {}
    with _own_context() as context:
        asset = context.data_sources.add_pandas("facts").add_dataframe_asset("facts")
        whole = asset.add_batch_definition_whole_dataframe("facts")
        for name, table in facts.items():
            table = table.reset_index(drop=True)
            suite, rules = _read_suite(suites / f"{name}.json")
            results = whole.get_batch({"dataframe": table}).validate(suite, result_format="SUMMARY").results
            failures += [_explain(name, result, table) for result in results if not result.success]
            failures += _undefined_facts(name, table)
            passed[name] = {"facts": len(table), "rules": dict.fromkeys(rules, "passed")}
    if failures:
        raise UserError("\n".join([f"The {study} gate failed, so nothing was trained.", *sorted(failures)]))
    return passed


@contextmanager
def _own_context() -> Iterator[Any]:
    """Great Expectations takes the latest context for the whole program's, so the caller's is put back."""
    theirs = None
    with suppress(DataContextRequiredError):
        theirs = project_manager.get_current_project()
    try:
        context = gx.get_context(mode="ephemeral")
        context.variables.progress_bars = ProgressBarsConfig(globally=False)
        yield context
    finally:
        project_manager.set_project(theirs)


def _read_suite(path: Path) -> tuple[gx.ExpectationSuite, list[str]]:
    """The suite and the names of its rules."""
    content = read_json(path)
    if not isinstance(content, dict) or not isinstance(definitions := content.get("expectations"), list):
        raise UserError(f'{path} has no list named "expectations".')
    expectations = []
    # Given the definitions themselves, a suite would leave out those that it does not know, and pass.
    for number, definition in enumerate(definitions, start=1):
        try:
            expectations.append(ExpectationConfiguration(**definition).to_domain_obj())
        except (GreatExpectationsError, TypeError, ValueError) as error:
            raise UserError(f"{path}, expectation {number}: {' '.join(str(error).split())}") from error
    return gx.ExpectationSuite(name=path.stem, expectations=expectations), list(map(_rule, definitions))


def _rule(definition: Mapping[str, Any]) -> str:
    return str((definition.get("meta") or {}).get("rule", definition["type"]))


def _undefined_facts(suite: str, table: pd.DataFrame) -> list[str]:
    """Great Expectations skips nulls, so a fact that could not be computed would pass unseen."""
    return [
        f"- {suite}: {column} is undefined for {table.loc[table[column].isna(), 'subject'].iloc[0]}."
        for column in table.columns[table.isna().any()]
    ]


def _explain(suite: str, result: Any, table: pd.DataFrame) -> str:
    definition = result.expectation_config.to_json_dict()
    heading = f"- {suite}/{_rule(definition)}: {definition.get('description') or ''}".rstrip()
    # An exception inside an expectation comes back as a failed result.
    if "raised_exception" not in result.exception_info:
        causes = dict.fromkeys(info["exception_message"] for info in result.exception_info.values())
        return f"{heading}\n    The rule could not be checked: {' '.join(causes)}"
    if result.exception_info["raised_exception"]:
        return f"{heading}\n    The rule could not be checked: {result.exception_info['exception_message']}"
    lines = [heading]
    if "unexpected_count" in result.result:
        lines.append(f"Broken by {result.result['unexpected_count']:,} of {len(table):,}, such as:")
        shown = [value for key, value in definition["kwargs"].items() if key.startswith("column")]
        for index in result.result.get("partial_unexpected_index_list", [])[:_EXAMPLES]:
            values = ", ".join(
                f"{name} = {_short(table.at[index, name])}" for name in shown if type(name) is str
            )
            lines.append(f"  {table.at[index, 'subject']} ({values})")
    elif "observed_value" in result.result:
        lines.append(f"Found: {result.result['observed_value']}")
    if fix := (definition.get("meta") or {}).get("fix"):
        lines.append(f"Fix: {fix}")
    return "\n    ".join(lines)


def _short(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
