import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from lifelong.toys import CPU, WIDTH, made_up
from scipy.special import expit
from scipy.stats import rankdata, spearmanr
from torch.nn.utils import parameters_to_vector

from streetshift.lifelong.data.examples import Examples, Turn
from streetshift.lifelong.methods.gradient import perception_loss, soft_spearman
from streetshift.lifelong.methods.pivoting import PivotingHead
from streetshift.lifelong.results.explanation import Explainer
from streetshift.lifelong.stream import absorb, new_learner
from streetshift.runtime.device import autocast
from streetshift.vision.tokens import Photo


def as_written(head, z):
    """Equations 2 and 3, term by term."""
    representations = []
    for tier in head.tiers.values():
        queries, keys = z @ tier.query.T, tier.anchors @ tier.key.T
        alpha = torch.softmax(queries @ keys.T / math.sqrt(z.shape[-1]), dim=-1)
        representations.append((alpha @ tier.value(tier.anchors)).mean(dim=1))
    return torch.cat(representations, dim=1)


@pytest.mark.parametrize(("precision", "allowed"), [("float32", 1e-5), ("bfloat16", 0.03)])
def test_the_folded_head_has_the_values_and_gradients_of_the_equations(precision, allowed):
    torch.manual_seed(0)
    # More photos than are multiplied at a time.
    head, z = PivotingHead({"macro": 5, "meso": 9, "micro": 21}, 12), torch.randn(11, 7, 12).half()
    for parameter in head.parameters():
        parameter.data.normal_(0, 0.5)
    with autocast(z.device, precision):
        folded = head(head.assign(z, head.folded()).mean(dim=2)).float()
    literal, direction = as_written(head, z.float()), torch.randn_like(folded)
    ours, theirs = ([x, *torch.autograd.grad(x, head.parameters(), direction)] for x in (folded, literal))
    for found, expected in zip(ours, theirs, strict=True):
        assert (found - expected).norm() < allowed * expected.norm()


@pytest.fixture
def planted():
    """A head started on three clear clusters of patches."""
    torch.manual_seed(0)
    cluster = torch.arange(300) % 3
    patches = 6 * torch.eye(WIDTH)[cluster] + 0.3 * torch.randn(300, WIDTH)
    head = PivotingHead({"macro": 3}, WIDTH)
    head.tiers["macro"].start_from(patches, seed=0)
    return head, patches, cluster


def test_anchors_start_on_the_clusters_with_soft_assignments(planted):
    head, patches, cluster = planted
    strength, anchor = head.assign(patches[None], head.folded())[0].max(dim=0)
    assert len(set(zip(cluster.tolist(), anchor.tolist(), strict=True))) == len(set(anchor.tolist())) == 3
    assert 0.8 < strength.mean() < 0.99


def test_a_step_at_the_published_rate_moves_few_patches_to_another_anchor():
    torch.manual_seed(0)
    # As wide as DINOv2-Small's tokens, and like them with a large part in common.
    patches = 2 * (torch.randn(384) + torch.randn(9, 384)[torch.arange(900) % 9] + torch.randn(900, 384))
    head = PivotingHead({"meso": 9}, 384)
    tier = head.tiers["meso"]
    tier.start_from(patches, seed=0)
    optimiser = torch.optim.AdamW([tier.query, tier.key], lr=5e-4)
    before = head.assign(patches[None], head.folded())[0, 0].mean()
    (-before).backward()
    optimiser.step()
    after = head.assign(patches[None], head.folded())[0, 0].mean()
    assert before < after < 1.15 * before


def test_explanations_point_at_the_planted_patch_and_name_only_its_anchor(planted):
    head, patches, cluster = planted
    plain = patches[cluster == 0][:13]
    marked = plain.clone()
    marked[1 + 7] = patches[1]
    photos = [Photo(name, "A", {"tokens": tokens}) for name, tokens in [("plain", plain), ("marked", marked)]]
    explainer = Explainer(head)
    anchor = int(explainer.assignments(photos[1])["macro"][:, 7].argmax())
    [top] = explainer.top_patches(photos, 1)["macro"][anchor]
    assert (top.photo.sha256, top.position) == ("marked", 7)
    labels = explainer.labels("macro", {"tree": photos[1:]}, photos)
    assert [label for label in labels if ":" in label] == [f"macro {anchor + 1}: tree"]


def test_equity_penalty_is_the_worst_citys_loss_plus_beta_times_the_spread(recipe, monkeypatch):
    learner = new_learner(recipe("hvsp_ll", {"method.hvsp_ll.soft_rank_temperature": 1e-3}), 1, 0)
    labels = torch.tensor([[0.1], [0.2], [0.3], [0.4]])
    learner.rehearsal = replay = made_up("good", labels) + made_up("bad", labels)
    # Spearman 1 in the first city, and -0.8 in the second, although its errors are the smaller.
    scores = torch.tensor([0.6, 0.7, 0.8, 0.9, 0.27, 0.26, 0.24, 0.25])[:, None]
    monkeypatch.setattr(learner, "predict", lambda photos: scores)
    learner.begin_epoch()
    expected = perception_loss(scores[4:], labels, 0.4) + 0.3 * 1.8
    torch.testing.assert_close(learner.equity_penalty(scores.logit(), replay), expected)


def scoring(learner, monkeypatch, examples, scores):
    """Replace the network by a table of the photos' scores."""
    logits = {photo.sha256: row for photo, row in zip(examples.photos, scores.logit(), strict=True)}
    monkeypatch.setattr(
        learner.network, "forward", lambda photos: torch.stack([logits[p.sha256] for p in photos])
    )


def test_equation_1_at_the_default_settings(recipe, monkeypatch):
    learner = new_learner(recipe("hvsp_ll"), 2, 0)
    cities = {"new": slice(8), "middling": slice(8, 14), "worst": slice(14, 23), "best": slice(23, 30)}
    labels, noise, recorded = 0.2 + 0.6 * torch.rand(3, 30, 2)
    scores = (labels + noise) / 2
    scores[cities["worst"]], scores[cities["best"]] = 1 - scores[cities["worst"]], labels[cities["best"]] ** 2
    examples = sum((made_up(city, labels[rows]) for city, rows in cities.items()), Examples.none(2))
    scoring(learner, monkeypatch, examples, scores)
    learner.rehearsal = examples.with_recorded(recorded.logit())[range(8, 30)]
    learner.begin_epoch()

    def mean_over_dimensions(term, city):
        columns = (values[cities[city]].double().numpy().T for values in (scores, labels))
        return np.mean([term(s, y) for s, y in zip(*columns, strict=True)])

    def line_6(s, y):
        t = 0.83 * np.std(s - y, ddof=1)
        pairs = [(i, j) for i, j in itertools.permutations(range(len(y)), 2) if y[i] > y[j]]
        return np.mean((s - y) ** 2) + 0.4 * np.mean(
            [-t * np.log(expit((s[i] - s[j]) / t)) for i, j in pairs]
        )

    def accuracy(s, y):
        return np.corrcoef([expit((own - s) / (0.25 * s.std())).sum() for own in s], rankdata(y))[0, 1]

    spread = mean_over_dimensions(accuracy, "best") - mean_over_dimensions(accuracy, "worst")
    equity = mean_over_dimensions(line_6, "worst") + 0.3 * spread
    retention = float((scores - recorded)[8:].square().sum()) / 22
    expected = mean_over_dimensions(line_6, "new") + 0.6 * equity + 1.2 * retention
    assert float(learner.loss(examples[range(8)])) == pytest.approx(expected, rel=1e-5)


def test_between_equally_served_cities_the_spread_is_the_buffers(recipe, monkeypatch):
    learner = new_learner(recipe("hvsp_ll"), 1, 0)
    labels = 0.2 + 0.6 * torch.rand(6, 300, 1)
    scores = labels + 0.1 * torch.randn_like(labels).clamp(-1.9, 1.9)
    learner.rehearsal = sum((made_up(f"{n}-", own) for n, own in enumerate(labels)), Examples.none(1))
    scoring(learner, monkeypatch, learner.rehearsal, scores.flatten(0, 1))
    monkeypatch.setattr(learner, "fit_loss", lambda logits, batch: 0)
    learner.begin_epoch()
    replays = (learner._stratified_batch() for _ in range(300))
    spreads = [float(learner.equity_penalty(learner.network(r.photos), r)) / 0.3 for r in replays]
    on_buffer = np.ptp([spearmanr(s, y).statistic for s, y in zip(scores, labels, strict=True)])
    assert np.mean(spreads) == pytest.approx(on_buffer, abs=0.02)


def test_the_spread_is_over_cities_of_any_size_that_have_a_spearman(recipe, monkeypatch):
    learner = new_learner(recipe("hvsp_ll"), 2, 0)
    labels = [torch.rand(6, 2), torch.ones(4, 2), torch.rand(3, 2) * torch.tensor([1, torch.nan])]
    learner.rehearsal = replay = (
        made_up("A", labels[0]) + made_up("tied", labels[1]) + made_up("C", labels[2])
    )
    scores = torch.cat([labels[0], torch.rand(4, 2), 1 - labels[2].nan_to_num(0.5)])
    scoring(learner, monkeypatch, replay, scores)
    monkeypatch.setattr(learner, "fit_loss", lambda logits, batch: 0)
    learner.begin_epoch()
    logits = scores.logit().requires_grad_()
    best, worst = (
        soft_spearman(logits[r].sigmoid(), replay.labels[r], 0.25) for r in (slice(6), slice(10, 13))
    )
    penalties = learner.equity_penalty(logits, replay), 0.3 * (best - worst)
    torch.testing.assert_close(*([x, *torch.autograd.grad(x, logits)] for x in penalties))

    # One photo has no Spearman, although its city has one on the buffer.
    drawn = learner.equity_penalty(logits[:11], replay[range(11)])
    assert drawn == 0
    assert not torch.autograd.grad(drawn, logits)[0].any()
    for rows in (list(range(10)), list(range(6, 10))):
        learner.rehearsal = replay[rows]
        learner.begin_epoch()
        assert learner.equity_penalty(logits[rows], replay[rows]) == 0


def test_retention_sums_over_dimensions_and_averages_over_the_whole_buffer(recipe):
    learner = new_learner(recipe("hvsp_ll"), 2, 0)
    buffer = made_up("large", torch.rand(3, 2)) + made_up("small", torch.rand(1, 2))
    learner.rehearsal = buffer.with_recorded(torch.zeros(4, 2))
    scores = torch.tensor([[0.6, 0.3], [0.9, 0.5]])
    expected = (3 * (0.1**2 + 0.2**2) + 0.4**2) / 4
    assert learner.retention(scores.logit(), learner.rehearsal[[0, 3]]) == pytest.approx(expected)


@pytest.fixture
def trained(recipe, embedded):
    def train(changes, cities=3):
        options = {f"method.hvsp_ll.{name}": value for name, value in changes.items()}
        learner = new_learner(recipe("hvsp_ll", options), 2, 0)
        for turn in embedded(learner.recipe)[0][:cities]:
            absorb(learner, turn, 0, CPU)
        return learner

    return train


@pytest.mark.parametrize("term", ["spread_weight", "equity_weight", "retention_weight"])
def test_each_term_moves_the_weights(term, trained):
    with_term, without = (parameters_to_vector(trained(changes).parameters()) for changes in ({}, {term: 0}))
    assert (with_term - without).abs().max() > 1e-3


def test_anchors_train_unless_frozen(trained):
    def drift(changes):
        first, last = (trained(changes, cities).network.head.tiers["meso"].anchors for cities in (1, 2))
        return (first - last).abs().max()

    assert drift({}) > 0
    assert drift({"anchor_learning_rate": 0}) == 0


def test_outputs_are_recorded_on_admission_and_never_revised(trained):
    def records(buffer: Examples):
        return {photo.sha256: row for photo, row in zip(buffer.photos, buffer.recorded, strict=True)}

    first, second = trained({}, 1), trained({}, 2)
    torch.testing.assert_close(first.rehearsal.recorded.sigmoid(), first.predict(first.rehearsal.photos))
    before, after = records(first.rehearsal), records(second.rehearsal)
    assert before.keys() & after.keys()
    assert all(torch.equal(before[name], after[name]) for name in before.keys() & after.keys())


def test_more_photos_of_the_only_city_leave_the_anchors_where_they_are(trained, embedded):
    learner = trained({"anchor_learning_rate": 0}, cities=1)
    placed = learner.network.head.tiers["meso"].anchors.clone()
    first, second, _ = embedded(learner.recipe)[0]
    more = Examples.of(
        [replace(photo, city=first.city) for photo in second.train.photos], second.train.labels
    )
    absorb(learner, Turn(first.city, more, Examples.none(2)), 0, CPU)
    assert torch.equal(learner.network.head.tiers["meso"].anchors, placed)
