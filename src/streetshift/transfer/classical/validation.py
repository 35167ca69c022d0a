"""Judging a learner's outputs on validation rows, each city counting equally."""

import numpy as np

from streetshift.evaluation.scores import classification_scores, confusion_counts
from streetshift.transfer.method import Labelled, Matrix


def validation_loss(outputs: Matrix, rows: Labelled) -> float:
    """Absolute error, or log loss."""
    if outputs.shape[1] == 1:
        losses = np.abs(outputs[:, 0] - rows.labels)
    else:
        losses = -np.log(np.maximum(outputs[np.arange(len(outputs)), rows.labels], 1e-7))
    return float(losses @ rows.city_equal_weights())


def validation_macro_f1(outputs: Matrix, rows: Labelled) -> float:
    predicted = outputs.argmax(axis=1)
    cities = (rows.cities == city for city in np.unique(rows.cities))
    confusions = (confusion_counts(rows.labels[own], predicted[own], outputs.shape[1]) for own in cities)
    return float(np.mean([classification_scores(confusion)["macro_f1"] for confusion in confusions]))
