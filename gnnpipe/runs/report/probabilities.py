"""The report's charts of test probabilities: ranking, calibration and thresholds."""

import numpy as np
from scipy.special import expit

from gnnpipe.data.schema import Labels
from gnnpipe.hints import Array
from gnnpipe.inference.calibration import yes_or_no
from gnnpipe.inference.threshold import precision_recall_curve
from gnnpipe.runs.report.page import Page
from gnnpipe.training.objectives import forecasts

_BINS = 10


def add_probability_charts(page: Page, truth: Array, out: Array, labels: Labels) -> None:
    """Add the charts for encoded test labels and their calibrated logits."""
    if labels.is_multiclass:
        _calibration(page, *forecasts(truth, out), "the likeliest class")
        return
    answers = yes_or_no(truth, labels)
    positive, logits = answers[~np.isnan(answers)] == 1, out[~np.isnan(answers)]
    if not labels.positive:
        positive, logits = ~positive, -logits
    kinds = {"multilabel": "a tag", "ranking": "a link"}
    what = kinds.get(labels.kind) or f"'{labels.classes[labels.positive]}'"
    _ranking(page, positive, logits)
    _calibration(page, positive, expit(logits), what)
    _by_threshold(page, positive, logits, what)


def _ranking(page: Page, positive: Array, logits: Array) -> None:
    _, precision, recall = precision_recall_curve(logits, positive).T
    false_alarms = precision_recall_curve(logits, ~positive)[:, 2]
    with page.chart("Ranking on the test part", columns=2) as (left, right):
        left.plot([0, *false_alarms], [0, *recall])
        left.plot([0, 1], [0, 1], ":", color="grey")
        left.set(xlabel="false positive rate", ylabel="true positive rate")
        right.plot(recall, precision)
        right.set(xlabel="recall", ylabel="precision", ylim=(0, 1.02))


def _calibration(page: Page, happened: Array, probability: Array, what: str) -> None:
    which = np.minimum(probability * _BINS, _BINS - 1).astype(int)
    bins = [which == k for k in np.unique(which)]
    stated = np.array([probability[rows].mean() for rows in bins])
    errors = np.sqrt(stated * (1 - stated) / [rows.sum() for rows in bins])
    note = "Calibrated probabilities lie on the diagonal. The bars are two standard errors."
    with page.chart("Calibration on the test part", note) as axes:
        axes.plot([0, 1], [0, 1], ":", color="grey")
        axes.errorbar(stated, [happened[rows].mean() for rows in bins], 2 * errors, fmt="o-")
        axes.set(
            xlabel=f"probability of {what}", ylabel="how often it was true", ylim=(-0.02, 1.02)
        )


def _by_threshold(page: Page, positive: Array, logits: Array, what: str) -> None:
    thresholds, precision, recall = precision_recall_curve(logits, positive).T
    note = "On the test part. To choose on validation, give predict threshold=precision:0.9."
    with page.chart("Precision and recall by threshold", note) as axes:
        axes.plot(expit(thresholds), precision, label="precision")
        axes.plot(expit(thresholds), recall, label="recall")
        axes.set(xlabel=f"threshold on the probability of {what}", xlim=(0, 1), ylim=(0, 1.02))
        axes.legend()
