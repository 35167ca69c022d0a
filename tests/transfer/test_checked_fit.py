"""A user's method: a short one runs, and a faulty one is told what is wrong."""

import numpy as np
import pytest
from projects import change_settings, run_stages

from streetshift.errors import UserError
from streetshift.runtime.methods import MethodCode
from streetshift.transfer.methods.base import FitData, Labelled, NoOptions, checked_fit
from streetshift.transfer.results.predictions import read_run

DEEP_CORAL = """\
from streetshift.settings.base import Section
from streetshift.transfer.methods.base import Access
from streetshift.transfer.methods.training import Objective, network_method


class Options(Section):
    coefficient: float


class DeepCoral(Objective):
    def loss(self, batch):
        gap = batch.source.T.cov() - batch.target.T.cov()
        return self.options.coefficient * gap.square().mean()


METHOD = network_method(Access.POOL, DeepCoral, Options)
"""


def test_a_method_that_states_only_its_loss_is_fitted_and_continued(project):
    def predictions(method, coefficient, **options):
        change_settings(project, {f"transfer.options.{method}": {"coefficient": coefficient, **options}})
        run_stages(project, f"fit {method}")
        return read_run(f"primary-{method}")[1]["value"].dropna()

    (project / "methods").mkdir(exist_ok=True)
    (project / "methods/deep_coral.py").write_text(DEEP_CORAL)
    change_settings(project, {"own_methods.transfer": {"deep_coral": "methods/deep_coral.py"}})
    control = predictions("dann", 0, discriminator_units=4)
    assert predictions("deep_coral", 0).equals(control)
    assert (predictions("deep_coral", 100) != control).all()
    run_stages(project, "continuation deep_coral")
    assert set(read_run("continuation-deep_coral")[1]["variant"]) == {"0", "20", "40"}


def fitted(
    classes=0, fit="Fitted({})", predict="np.zeros((rows, 1))", access="Access.SOURCE", options="NoOptions"
):
    source = f"""\
import numpy as np
from streetshift.transfer.methods.base import *
def predict(weights, inputs):
    rows = len(inputs.features)
    return {predict}
METHOD = Method({access}, lambda data, options, run: {fit}, predict, {options})
"""
    rows = Labelled(np.ones((3, 2), np.float32), np.ones((3, 0), np.float32), np.arange(3), np.zeros(3, int))
    result = checked_fit(
        MethodCode("transfer", "mine", source), FitData(classes, rows, rows), NoOptions(), None
    )
    return result, rows


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"access": "'pool'"}, "the access must be one of Access.SOURCE, Access.POOL"),
        ({"access": "Access.LOCAL"}, "needs the option validation_share"),
        ({"options": "dict"}, "options must be a subclass"),
        ({"fit": "{}"}, "fit must return Fitted"),
        ({"fit": "Fitted(np.ones(2))"}, "weights is a dict"),
        ({"fit": "Fitted({'slopes': [1.0]})"}, "'slopes' is a list"),
        ({"fit": "Fitted({'model': np.array([object()])})"}, "'model' is an array of object"),
        ({"fit": "Fitted({0: np.ones(2)})"}, "under text names"),
        ({"fit": "Fitted({}, {'kernel': 'rbf'})"}, "choices must be finite numbers.*'kernel' is 'rbf'"),
        ({"predict": "[[0.0]] * rows"}, "a NumPy array of floats, not a list"),
        ({"predict": "np.zeros((rows, 1), np.int64)"}, "not an array of int64"),
        ({"predict": "np.zeros(rows)"}, r"one column: the shape \(2, 1\) for 2 rows, not \(2,\)"),
        ({"predict": "np.zeros((1, 1))"}, r"not \(1, 1\)"),
        ({"classes": 3}, "a column for each class"),
        ({"classes": 3, "predict": "np.full((3, rows), 1 / 3)"}, "a column for each class"),
        ({"classes": 3, "predict": "np.ones((rows, 3))"}, "probabilities"),
        ({"classes": 3, "predict": "np.tile([2.0, -1, 0], (rows, 1))"}, "probabilities"),
    ],
)
def test_a_faulty_method_is_named_with_its_fault(fault, message):
    with pytest.raises(UserError, match=f"mine.*{message}"):
        fitted(**fault)


def test_numpy_scalars_become_what_can_be_saved():
    result, _ = fitted(fit="Fitted({'mean': data.train.features.mean()}, {'share': np.float32(0.5)})")
    assert isinstance(result.weights["mean"], np.ndarray) and type(result.choices["share"]) is float


def test_a_fit_cannot_change_the_rows_of_the_next():
    _, rows = fitted(fit="data.train.features.fill(7) or Fitted({})")
    assert (rows.features == 1).all()
