"""Tables that describe the data rather than a model."""

import pandas as pd

from streetshift.runtime.files import read_parquet
from streetshift.settings.transfer import PRIMARY
from streetshift.transfer import layout
from streetshift.transfer.dataset import Dataset


def population_tables(dataset: Dataset) -> dict[str, pd.DataFrame]:
    cities = [
        {"setting": setting, "city": name} | city.model_dump()
        for setting, by_name in dataset.cities.items()
        for name, city in by_name.items()
    ]
    tables = {
        "cities": pd.DataFrame(cities),
        "fates": pd.concat(_fates(setting) for setting in dataset.cities),
        "outcomes": pd.DataFrame([{"task": task} | counts for task, counts in dataset.outcomes.items()]),
    }
    if dataset.crosswalk:
        tables["crosswalk"] = pd.DataFrame([dataset.crosswalk])

    rows = read_parquet(layout.rows_path(PRIMARY), columns=["city", "partition", *dataset.tasks])
    test = rows[rows["partition"] == "target_test"]
    numeric = [name for name, task in dataset.tasks.items() if task.numeric]
    classes = [name for name in dataset.tasks if name not in numeric]
    if numeric:
        values = test.melt("city", numeric, "task", " value").groupby(["task", "city"])[" value"]
        moments = {"rows": values.count(), "mean": values.mean(), "variance": values.var(ddof=0)}
        tables["target_variance"] = pd.DataFrame(moments).reset_index()
    if classes:
        labels = test.melt("city", classes, "task", " class").rename(columns={" class": "class"})
        tables["class_support"] = labels.groupby(["task", "city", "class"]).size().reset_index(name="rows")
    return tables


def _fates(setting: str) -> pd.DataFrame:
    keys = ["city", "fate", "reason"]
    manifest = read_parquet(layout.manifest_path(setting), columns=keys)
    counts = manifest.groupby(keys, observed=True).size().reset_index(name="rows")
    return counts.astype(dict.fromkeys(keys, "str")).assign(setting=setting)[["setting", *keys, "rows"]]
