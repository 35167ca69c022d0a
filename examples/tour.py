# ruff: noqa: B018  (a cell shows its last expression)

# %% [markdown]
# # A tour of the Python API
#
# Run this in a clone of the repository after `make demo`, which trains the two models. Everything here is
# synthetic, and says nothing about real streets. VS Code, Spyder and PyCharm open this file as cells, and so
# does JupyterLab with Jupytext.

# %%
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import streetshift
from streetshift.datasets.demo.scenes import CityStyle, Traits, draw_scene

scratch = tempfile.TemporaryDirectory()
out = Path(scratch.name)

# %% [markdown]
# ## Tables
#
# This model predicts the green view from what a segmentation tool found in each street image. The images of
# cities that it has never seen stand in for your own table.

# %%
model = streetshift.load("models/transfer/green_view/best")
model

# %%
rows = pd.read_parquet("data/prepared/transfer/primary.parquet").dropna(subset="green_view")
streets = rows[rows["partition"] == "target_test"]
predicted = model.predict(streets)
predicted.head()

# %% [markdown]
# Which city does it serve worst, and is the gap more than noise?

# %%
report = streetshift.audit(predicted, truth="green_view", prediction="green_view", labels=streets)
report

# %% [markdown]
# Choose 50 other images of that city to label. Here the labels are known already. `calibrate` returns a new
# model, and says what the labels gained on rows that it did not fit.

# %%
worst = report.groups.set_index("group")["error"].idxmax()
pool = rows[(rows["city"] == worst) & (rows["partition"] == "target_adapt")]
chosen = model.suggest(pool, 50)
local = model.calibrate(pool.merge(chosen[["image_id"]]))
local.calibration

# %%
local.save(out / "my-model")
hexagons = streetshift.map_means(local.predict(pool), resolution=8)
hexagons.plot("mean", legend=True)

# %% [markdown]
# ## Photos
#
# Sixty drawings of a new town stand in for your photos. Its people feel safer where a street is well kept.

# %%
rng = np.random.default_rng(0)
town = pd.DataFrame({"image_id": range(60), "city": "Synthetic Town", "upkeep": rng.random(60)})
town["lat"], town["lon"] = rng.uniform(-30, -29.95, 60), rng.uniform(-130, -129.9, 60)
town["path"] = [out / f"{number}.jpg" for number in town["image_id"]]
for street in town.itertuples():
    traits = Traits(rng.random(), rng.random(), street.upkeep, rng.random(), rng.random(), daylight=1)
    draw_scene(traits, CityStyle(hue=0.1, pitched_roofs=True, plot_width=70), rng).save(street.path)

pairs = np.array([rng.choice(60, 2, replace=False) for _ in range(900)])
lead = town["upkeep"].to_numpy()[pairs] @ [1, -1] + rng.normal(0, 0.2, len(pairs))
votes = pd.DataFrame(pairs, columns=["left", "right"])
votes = votes.assign(winner=np.where(lead > 0, "left", "right"), dimension="safe")

# %%
eye = streetshift.load("models/lifelong/best")
scores = eye.score(town)
scores[["image_id", "safe", "safe_low", "safe_high", "applicable"]].head()

# %% [markdown]
# `rate` turns the votes into ratings from 0 to 50, and `audit` compares the model's scores with them.

# %%
rated = town.merge(streetshift.rate(votes)[["image_id", "safe"]])
people = rated.rename(columns={"safe": "rating"})
streetshift.audit(scores, "rating", "safe", labels=people, scale=(0, 50), ranges={"safe": eye.scales["safe"]})

# %% [markdown]
# `absorb` returns a model that has learnt the town too. It needs none of the earlier cities' photos.

# %%
taught = eye.absorb(rated, scale=(0, 50))
taught.save(out / "my-photo-model")
taught

# %%
scratch.cleanup()
