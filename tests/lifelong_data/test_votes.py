from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lifelong_data.test_ratings import command
from lifelong_data.test_readers import rows, write
from scipy.special import expit

from streetshift.datasets.surveys.collection import Wanted
from streetshift.datasets.surveys.votes import read_vote_file
from streetshift.errors import UserError
from streetshift.lifelong.data.ratings import describe_votes
from streetshift.settings.columns import Reading

CAST = ("left", "right", "outcome")


def votes_of(*lines, outcomes=None, **columns):
    wanted = Wanted(Reading.of(columns, None), outcomes=outcomes or {})
    return read_vote_file(write("votes.csv", *lines), wanted)


@pytest.mark.parametrize(
    ("word", "outcome"),
    [
        ("No preference", "equal"),
        ("About the same", "equal"),
        ("BOTH", "equal"),
        ("=", "equal"),
        ("The left one", "left"),
        ("Right image", "right"),
    ],
)
def test_outcomes_as_surveys_word_them(word, outcome):
    votes = votes_of("left,right,winner", "a,b,left", f"a,b,{word}", f"b,c,{word}")
    assert votes["outcome"].tolist() == ["left", outcome, outcome]


def test_a_word_that_would_cost_many_votes_is_refused_until_it_is_explained():
    lines = "left,right,winner", *["a,b,left"] * 8, "a,c,Weiß nicht", "b,c,Weiß nicht"
    with pytest.raises(UserError, match=r"row 9 \(2 rows.*20% of the votes.*--outcomes 'equal=Weiß nicht'"):
        votes_of(*lines)
    assert votes_of(*lines, outcomes={"weiß nicht": "equal"})["outcome"].tolist()[-2:] == ["equal"] * 2
    assert votes_of(*lines, outcomes={"Weiß nicht": "skip"})["reason"].tolist()[-2:] == ["skipped"] * 2


def test_a_rare_word_is_named_with_its_count():
    votes = votes_of("left,right,winner", *["a,b,left"] * 97, "a,c,dunno", "b,c,dunno", "b,c,lfet")
    said = describe_votes(votes)
    assert "97 usable" in said and "'dunno' (2), 'lfet' (1)" in said and "--outcomes equal=dunno" in said


def test_the_users_codes_come_before_ids_and_keep_their_sign():
    codes = {"1": "right", "-1": "left", "0": "equal"}
    votes = votes_of("x,y,z", "1,2,1", "1,2,-1", "0,2,0", outcomes=codes, left="x", right="y", winner="z")
    assert votes["outcome"].tolist() == ["right", "left", "equal"]


@pytest.mark.parametrize(
    "lines",
    [
        [
            "Winner ID,Loser ID,Left Choice ID,Right Choice ID,Valid",
            "p,q,p,q,TRUE",
            "r,q,q,r,TRUE",
            "q,p,p,q,FALSE",
        ],
        ["loser,winner,spam", "q,p,no", "q,r,", "p,q,yes"],
        ["image_a,image_b,choice", "p,q,A", "q,r,B"],
        ["Left image,Right image,Which is safer?", "p,q,Left", "q,r,Right"],
        ["p,q,left,voter1", "q,r,right,voter1"],
        ["voter1,p,q,left,", "voter2,q,r,right,late"],
        ["p,q,voter1,left", "q,r,voter1,right"],
        ["p,q,p", "q,r,r"],
        ["image_a,image_b,choice", "p,q,Image A", "q,r,Image B"],
        ["image_1,image_2,choice", "p,q,image_1", "q,r,image_2"],
        ["left,right,winner,draw", "p,q,left,1", "q,r,right,7"],
        ["left,right,handedness,response", "p,q,right,left", "q,r,left,right"],
        ["p,q,?", "p,q,left", "q,r,right"],
        ["left,right,winner", "p,q,left", "left,right,winner", "q,r,right", "left,right,winner"],
    ],
)
def test_every_layout_gives_the_same_wins(lines):
    usable = votes_of(*lines).dropna(subset="outcome")
    wins = [(a, b) if outcome == "left" else (b, a) for a, b, outcome in rows(usable, *CAST)]
    assert wins == [("p", "q"), ("r", "q")]


@pytest.mark.parametrize(("column", "no", "yes"), [("tie", "0", "1"), ("result", "win", "draw")])
def test_winners_and_losers_may_have_tied(column, no, yes):
    votes = votes_of(f"winner,loser,{column}", f"a,b,{no}", f"b,c,{yes}", "c,c,", "junk")
    assert rows(votes, "outcome", "reason") == [
        ["left", None],
        ["equal", None],
        [None, "image_against_itself"],
        [None, "malformed_row"],
    ]


def test_a_survey_that_nobody_answered_has_no_votes():
    votes = votes_of("left,right,winner,batch", "a,b,,x", "b,c,,y")
    assert votes["reason"].tolist() == ["invalid_outcome"] * 2


def test_a_flag_that_is_not_understood_is_refused_or_ruled_out():
    lines = "left,right,winner,valid", "a,b,left,perhaps"
    with pytest.raises(UserError, match=r"neither true nor false.*valid=none"):
        votes_of(*lines)
    assert votes_of(*lines, valid="none")["outcome"].tolist() == ["left"]


@pytest.mark.parametrize(
    "times",
    [
        ["2024/03/02 12:30:00 AM GMT+8", "2024/03/02 11:00:00 AM GMT+8", "2024/03/02 1:01:00 PM GMT+8"],
        ["2024/03/02 9:00:00 PM GMT+8", "2024/03/02 3:00:00 PM GMT+1", "2024/03/02 1:00:00 PM GMT-3:30"],
        ["3/13/2024 1:00\u202fPM EST", "3/13/2024 11:00\u202fPM EST", "3/14/2024 2:00\u202fPM EST"],
        ["2020-01-12 10:00:00 UTC", "2020-02-01 09:00:00 UTC", "2020-02-01 10:00:00 UTC"],
    ],
)
def test_times_as_forms_write_them(times):
    lines = [f"{name},z,left,{times[place]}" for place, name in ((2, "c"), (0, "a"), (1, "b"))]
    assert votes_of("left,right,winner,Created at", *lines)["left"].tolist() == ["a", "b", "c"]
    assert votes_of("left,right,winner,date", *lines, timestamp="none")["left"].tolist() == ["c", "a", "b"]


@pytest.mark.parametrize(
    ("column", "values", "dimensions"),
    [
        ("attribute", ("Safety", "lively"), ["safe", "lively"]),
        ("x7", ("safer", "more boring"), ["safe", "boring"]),
        ("session", ("safe", "wealthy"), ["safe", "wealthy"]),
        ("x7", ("looks safer", "looks livelier"), ["looks_safer", "looks_livelier"]),
        ("Frage", ("Wo ist es sicher?", "Wo ist es laut?"), ["wo_ist_es_sicher", "wo_ist_es_laut"]),
        ("criterion", ("Q1", "Q2"), ["q1", "q2"]),
        ("question", ("सुरक्षित", "น่าเบื่อ"), ["सुरक्षित", "น่าเบื่อ"]),
        ("attribute", ("safe", "safe"), ["safe", "safe"]),
        ("user_question", ("clean", "noisy"), ["clean", "noisy"]),
        ("place_attribute", ("clean", "noisy"), ["clean", "noisy"]),
        ("felt", ("safe", "unsafe"), ["score", "score"]),
        ("colour", ("green", "grey"), ["score", "score"]),
    ],
)
def test_a_question_shows_in_its_columns_name_or_values(column, values, dimensions):
    votes = votes_of(f"left,right,winner,{column}", *(f"a,b,left,{value}" for value in values))
    assert votes["dimension"].tolist() == dimensions


def test_a_form_has_a_column_for_each_question():
    votes = votes_of("left,right,Safer,Livelier", "a,b,left,right", "b,c,equal,")
    assert rows(votes, "row", "dimension", "outcome") == [
        [1, "safe", "left"],
        [1, "lively", "right"],
        [2, "safe", "equal"],
        [2, None, None],
    ]


def two_groups(correlation, sharpness=(1.5, 1.5), images=40, count=1200):
    """Votes of the groups x and y, whose views of the images correlate as given."""
    rng = np.random.default_rng(0)
    first, other = rng.normal(size=(2, images))
    views = np.array([first, correlation * first + np.sqrt(1 - correlation**2) * other])
    views *= np.array(sharpness)[:, None]
    group, left = rng.integers(2, size=count), rng.integers(images, size=count)
    right = (left + rng.integers(1, images, count)) % images
    left_won = rng.random(count) < expit(views[group, left] - views[group, right])
    winner, group = np.where(left_won, "left", "right"), np.array(["x", "y"])[group]
    return pd.DataFrame({"left": left, "right": right, "winner": winner, "Merkmal": group})


def dimensions_of(votes, **columns):
    return set(votes_of(*votes.to_csv(index=False).splitlines(), **columns)["dimension"])


@pytest.mark.parametrize("correlation", [-0.9, 0])
def test_groups_that_rank_the_photos_otherwise_are_never_pooled_unasked(correlation):
    votes = two_groups(correlation)
    with pytest.raises(UserError, match=r"'Merkmal', data row.*dimension=Merkmal.*dimension=none"):
        dimensions_of(votes)
    assert dimensions_of(votes, dimension="Merkmal") == {"x", "y"}
    assert dimensions_of(votes, dimension="none") == {"score"}


@pytest.mark.parametrize("column", ["subject", "trial_type", "survey_round", "place_rating", "user_task"])
def test_a_name_that_could_be_the_questions_does_not_excuse_disagreement(column):
    with pytest.raises(UserError, match=f"rank the photos otherwise.*dimension={column}"):
        dimensions_of(two_groups(0).rename(columns={"Merkmal": column}))
    assert dimensions_of(two_groups(1).rename(columns={"Merkmal": column})) == {"score"}


@pytest.mark.parametrize("blank", ["x", "y"])
def test_rows_without_a_question_may_be_on_another(blank):
    with pytest.raises(UserError, match="an empty cell has answers that rank"):
        dimensions_of(two_groups(0).replace({blank: None}))
    assert dimensions_of(two_groups(1).replace({blank: None})) == {"score"}


@pytest.mark.parametrize(
    "values",
    [("wealthy", "middle", "poor"), ("very safe", "fairly safe", "dangerous"), ("looks safe", "dark", None)],
)
def test_words_about_the_voter_make_no_dimensions(values):
    assert dimensions_of(two_groups(1).assign(Merkmal=[*values] * 400)) == {"score"}


def test_one_quality_among_other_words_is_asked_about():
    with pytest.raises(UserError, match="'noise' may be another question than 'beauty'"):
        votes_of("left,right,winner,x7", "a,b,left,beauty", "a,b,left,noise")


def test_two_columns_of_sides_are_two_questions_only_if_worded_so():
    with pytest.raises(UserError, match=r"'Wahl', 'Hand' could each hold the winner.*winner=COLUMN"):
        votes_of("left,right,Wahl,Hand", "a,b,left,right")
    assert votes_of("left,right,Laut?,Hell?", "a,b,left,right")["dimension"].tolist() == ["laut", "hell"]


def test_an_id_saved_as_a_decimal_is_the_same_photo():
    votes = votes_of("left,right,winner", "1,2.0,2", "2,10.0,2.0")
    assert rows(votes, *CAST) == [["1", "2", "right"], ["2", "10", "left"]]
    assert rows(votes_of("left,right,winner", "1.0,1.1,left", "1,1.0,left"), "left") == [["1.0"], ["1"]]


def test_the_example_for_unknown_words_makes_no_ties_of_wins():
    lines = "left,right,winner", *["a,b,ArrowLeft", "b,c,ArrowRight"] * 2
    with pytest.raises(UserError, match="--outcomes left=ArrowLeft --outcomes right=ArrowRight"):
        votes_of(*lines)
    with pytest.raises(UserError, match="counts as a tie, as every vote does"):
        votes_of(*lines, outcomes={"ArrowLeft": "equal", "ArrowRight": "equal"})


def test_people_who_judge_each_pair_twice_were_asked_two_things():
    once = two_groups(1, count=20).assign(voter=range(20))
    with pytest.raises(UserError, match="the same people answer again"):
        dimensions_of(pd.concat([once.assign(Merkmal="x"), once.assign(Merkmal="y")]))


@pytest.mark.parametrize(
    "votes",
    [
        two_groups(1),
        two_groups(0.9, count=8000),
        two_groups(1, sharpness=(3, 0.5), count=8000),
        two_groups(0).rename(columns={"Merkmal": "voter_gender"}),
        two_groups(0).replace({"x": "mobile", "y": "desktop"}),
        two_groups(0).replace({"x": "voter1", "y": "voter2"}),
        two_groups(1).assign(Merkmal=lambda votes: votes["left"] % 3),
    ],
)
def test_groups_of_people_or_of_photos_are_not_taken_for_questions(votes):
    assert dimensions_of(votes) == {"score"}


def test_a_column_may_be_ruled_out_as_the_question():
    lines = "left,right,winner,category", "a,b,left,park", "b,c,left,road"
    assert set(votes_of(*lines, dimension="none")["dimension"]) == {"score"}


def test_the_command_maps_columns_and_words_and_reads_its_own_ids():
    write("v.csv", "links,rechts,wahl", "'-Ab3.2,b,L1", "b,c,egal")
    mapping = ["--columns", "left=links", "--columns", "right=rechts", "--columns", "winner=wahl"]
    words = ["--outcomes", "left=L1", "--outcomes", "equal=egal"]
    command("v.csv", "--out", "s.parquet", "--min-votes", "1", *mapping, *words)
    scores = pd.read_parquet("s.parquet").set_index("image_id")
    assert scores.at["-Ab3.2", "score"] == pytest.approx(29.396, abs=1e-3)
    assert scores["score_votes"].tolist() == [1, 2, 1]
    with pytest.raises(UserError, match="nothing is called 'lfet'"):
        command("v.csv", "--out", "s.csv", "--columns", "lfet=links")
    with pytest.raises(UserError, match=r"no column 'lnks'.*given for left"):
        command("v.csv", "--out", "s.csv", "--columns", "left=lnks")


@pytest.mark.parametrize("name", ["scores.csv", "scores.junk.csv"])
def test_the_command_replaces_only_what_it_wrote(name):
    write("v.csv", "left,right,winner", "a,b,left", "a,a,left")
    mine = write(name, "image_id,path", "a,a.jpg").read_text()
    with pytest.raises(UserError, match=r"would be lost.*--force"):
        command("v.csv", "--out", "scores.csv")
    assert [path.read_text() for path in Path().glob("scores*")] == [mine]

    command("v.csv", "--out", "scores.csv", "--force")
    command("v.csv", "--out", "scores.csv")
    write(name, "edited")
    with pytest.raises(UserError, match="has been changed since"):
        command("v.csv", "--out", "scores.csv")


def test_only_the_commands_own_junk_list_is_deleted():
    command(str(write("v.csv", "left,right,winner", "a,b,left", "a,a,left")), "--out", "ours.csv")
    write("v.csv", "left,right,winner", "a,b,left")
    write("theirs.junk.csv", "notes")
    for name in ("ours.csv", "theirs.csv"):
        command("v.csv", "--out", name)
    assert [path.name for path in Path().glob("*.junk.csv")] == ["theirs.junk.csv"]
