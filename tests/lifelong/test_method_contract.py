"""What every method in the registry must do."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from lifelong.toys import BFLOAT16, CPU, small_params

from streetshift.errors import UserError
from streetshift.evaluation.scores import spearman
from streetshift.lifelong.checkpoint import KIND, load_learner, save_learner
from streetshift.lifelong.data.examples import Examples, Turn
from streetshift.lifelong.methods import METHODS, REGISTRY
from streetshift.lifelong.methods.contract import check_method
from streetshift.lifelong.methods.finetune import Finetune
from streetshift.lifelong.methods.gradient import GradientLearner
from streetshift.lifelong.stream import CHECKPOINTS, absorb, new_learner, predict, run_stream
from streetshift.runtime import device as residence
from streetshift.runtime.store import load_model, save_model
from streetshift.vision.backbones.locate import locate
from streetshift.vision.tokens import Photo

LEARNERS = {name: REGISTRY.find(name).load() for name in METHODS}
every_method = pytest.mark.parametrize("method", METHODS)


def final_scores(recipe, turns, test, compute=CPU):
    *_, last = run_stream(recipe, turns, 0, compute)
    return last.scores(test.photos, "plain")


def test_every_method_has_settings(backbones):
    assert set(METHODS) == set(small_params(backbones)["lifelong"]["method"])


@every_method
def test_learns_and_resumes_exactly_from_a_model_folder_alone(method, recipe, embedded, workspace):
    turns, test = embedded(recipe(method))
    scores = final_scores(recipe(method), turns, test)
    assert scores.shape == test.labels.shape
    assert ((scores >= 0) & (scores <= 1)).all()
    assert spearman(scores[:, 0], test.labels[:, 0]) > 0.6

    learner = new_learner(recipe(method), 2, seed=0)
    for turn in turns[:2]:
        absorb(learner, turn, 0, CPU)
    save_learner(workspace / "model", learner, {})
    restored = load_learner(workspace / "model")
    absorb(restored, turns[2], 0, CPU)
    np.testing.assert_array_equal(predict(restored, test.photos, CPU), scores)


@every_method
def test_keeps_the_contract(method, recipe):
    assert {rule: fault for rule, fault in check_method(recipe(method)).items() if fault} == {}


@pytest.mark.parametrize("method", [name for name, method in LEARNERS.items() if not method.is_reference])
def test_only_the_rehearsal_methods_keep_photos_and_they_fill_the_buffer(method, recipe, embedded):
    learner = new_learner(recipe(method, {"training.epochs": 1}), 2, 0)
    for turn in embedded(learner.recipe)[0][:2]:
        absorb(learner, turn, 0, CPU)
    assert len(learner.rehearsal + learner.validation) == (
        20 if method in ("hvsp_ll", "icarl", "derpp") else 0
    )


class Hoarder(Finetune):
    hoard = Examples.none(2)

    def begin(self, turn):
        self.hoard += turn.train
        return self.hoard


def test_a_method_that_hides_photos_gains_nothing(recipe, embedded, monkeypatch):
    turns, test = embedded(recipe("finetune"))
    honest = final_scores(recipe("finetune"), turns, test)
    monkeypatch.setattr("streetshift.lifelong.methods.joint.METHOD", Hoarder)
    np.testing.assert_array_equal(final_scores(recipe("joint"), turns, test), honest)


def test_an_overfull_buffer_stops_the_stream(recipe, embedded):
    learner = new_learner(recipe("derpp", {"training.buffer.size": 10}), 2, 0)
    learner.rehearsal_size = 16
    with pytest.raises(RuntimeError, match="may keep 10"):
        absorb(learner, embedded(learner.recipe)[0][0], 0, CPU)


@every_method
def test_copes_with_one_photo_no_validation_and_an_unlabelled_dimension(method, recipe, embedded):
    turns, test = embedded(recipe(method))
    sparse = [
        Turn(
            turn.city,
            Examples.of(turn.train.photos[:n], turn.train.labels[:n] * torch.tensor([1, torch.nan])),
            turn.validation[[]],
        )
        for turn, n in zip(turns, (1, 3), strict=False)
    ]
    assert np.isfinite(final_scores(recipe(method, {"method.hvsp_ll.anchors.micro": 4}), sparse, test)).all()


@pytest.mark.parametrize("method", ["hvsp_ll", "ewc", "swin_b", "dualprompt", "analytic"])
def test_learns_in_bfloat16(method, recipe, embedded):
    turns, test = embedded(recipe(method))
    scores = final_scores(recipe(method), turns[:2], test, BFLOAT16)
    assert spearman(scores[:, 0], test.labels[:, 0]) > 0.6


def test_divergence_is_an_error_not_a_result(recipe, embedded):
    turn = embedded(recipe("finetune"))[0][0]
    broken = Photo("x", turn.city, {"summary": turn.train.photos[0].features["summary"] * torch.inf})
    turn = replace(turn, train=turn.train + Examples.of([broken], torch.ones(1, 2)))
    with pytest.raises(UserError, match="finetune diverged on Arlen"):
        absorb(new_learner(recipe("finetune"), 2, 0), turn, 0, CPU)


def test_an_overflow_from_finite_weights_is_not_a_score(recipe, embedded):
    turns, test = embedded(recipe("finetune"))
    learner = new_learner(recipe("finetune"), 2, 0)
    absorb(learner, turns[0], 0, CPU)
    learner.network.regressor.output.weight.data.fill_(3e38)
    with pytest.raises(UserError, match="diverged"):
        predict(learner, test.photos, CPU)


def test_damaged_checkpoints_and_stored_scores_are_made_again(recipe, embedded):
    turns, test = embedded(recipe("derpp"))
    expected = final_scores(recipe("derpp"), turns, test)
    for file in CHECKPOINTS.rglob("*.safetensors"):
        content = file.read_bytes()
        file.write_bytes(content[:-2] + bytes([content[-2] ^ 64]) + content[-1:])
    np.testing.assert_array_equal(final_scores(recipe("derpp"), turns, test), expected)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda saved: saved["options"].update(momentum=1), "momentum: Extra inputs"),
        (lambda saved: saved["training"]["buffer"].pop("size"), "buffer.size: Field required"),
        (lambda saved: saved.update(method="retired"), "there is no method retired"),
        (lambda saved: saved["training"].update(hidden=3), "its weights do not fit"),
    ],
)
def test_a_model_from_another_version_is_named_as_such(change, cause, recipe, workspace):
    save_learner(workspace / "model", new_learner(recipe("finetune"), 2, 0), {})
    description, arrays = load_model(workspace / "model", KIND)
    change(description)
    save_model(workspace / "other", KIND, description, arrays)
    shutil.copytree(workspace / "other", workspace / "model", dirs_exist_ok=True)
    with pytest.raises(UserError, match=f"another version of streetshift \\({cause}"):
        load_learner(workspace / "model")


def test_a_model_carries_a_backbone_that_came_from_a_folder(recipe, workspace):
    private = shutil.copytree(recipe("finetune").backbone.name, workspace / "private")
    learner = new_learner(recipe("finetune", {"backbone.name": str(private)}), 2, 0)
    save_learner(workspace / "model", learner, {})
    weights = (private / "model.safetensors").read_bytes()
    shutil.rmtree(private)
    moved = (workspace / "model").rename(workspace / "moved")
    assert "private" not in (moved / "model.json").read_text()
    assert (
        locate(load_learner(moved).recipe.backbone.name).folder / "model.safetensors"
    ).read_bytes() == weights
    shutil.rmtree(moved / "backbone")
    with pytest.raises(UserError, match="its backbone folder is missing"):
        load_learner(moved)


def test_tokens_that_fit_on_the_device_move_there_once_and_change_no_result(recipe, embedded, monkeypatch):
    turns, test = embedded(recipe("hvsp_ll"))
    turn, moved = turns[0], []
    monkeypatch.setattr(residence, "has_room", lambda device: len(moved) < 10)
    monkeypatch.setattr(residence, "send", lambda x, device: moved.append(x.data_ptr()) or x.clone())
    resident = Turn(
        turn.city, *(part.resident_on(torch.device("cpu")) for part in (turn.train, turn.validation))
    )
    scores = []
    for taught in (turn, resident):
        learner = new_learner(recipe("hvsp_ll"), 2, 0)
        absorb(learner, taught, 0, CPU)
        scores.append(predict(learner, test.photos, CPU))
    np.testing.assert_array_equal(*scores)
    assert len(moved) == len(set(moved)) == 10


@pytest.mark.parametrize("others", [0, 1])
@pytest.mark.parametrize(
    "method", [name for name, method in LEARNERS.items() if issubclass(method, GradientLearner)]
)
def test_a_saved_model_learns_more_photos_of_a_known_city(method, others, recipe, embedded, workspace):
    (first, *later), test = embedded(recipe(method))
    early = Turn(first.city, first.train[range(8)], first.validation[range(3)])
    late = Turn(first.city, first.train[range(8, 16)], first.validation[range(3, 5)])
    learner = new_learner(recipe(method), 2, 0)
    for turn in [early, *later[:others]]:
        absorb(learner, turn, 0, CPU)
    before, cities = predict(learner, test.photos, CPU), list(learner.cities)
    save_learner(workspace / "model", learner, {})
    learner = load_learner(workspace / "model")
    absorb(learner, late, 0, CPU)

    after = predict(learner, test.photos, CPU)
    assert learner.cities == cities
    assert np.abs(after - before).max() > 1e-3
    own = test.rows_by_city()[first.city]
    assert spearman(after[own, 0], test.labels[own, 0]) > 0.6
    if learner.keeps_photos or learner.is_reference:
        kept = {photo.sha256 for photo in learner.rehearsal.photos}
        for turn in [early, late, *later[:others]]:
            assert kept & {photo.sha256 for photo in turn.train.photos}
