import numpy as np
import pytest
from sklearn.metrics import precision_recall_fscore_support

from urbanshift_jax.landuse import metrics


@pytest.mark.parametrize(("observed_classes", "predicted_classes"), [(3, 3), (3, 1), (2, 2)])
def test_scores_match_scikit_learn(observed_classes, predicted_classes):
    random = np.random.default_rng(0)
    observed, predicted, unit = (random.integers(n, size=200) for n in (observed_classes, predicted_classes, 7))
    scores = metrics.class_scores(metrics.confusion(observed, predicted, unit).sum(0))
    expected = precision_recall_fscore_support(observed, predicted, average="macro", zero_division=0)[:3]
    assert (scores["precision"], scores["recall"], scores["macro_f1"]) == pytest.approx(expected)


def test_the_prior_weight_beats_both_extremes_when_classes_are_rare():
    random, prior = np.random.default_rng(0), np.array([0.04, 0.92, 0.04])
    observed = random.choice(3, 20_000, p=prior)
    balanced = 1.5 * (1.5 * np.eye(3)[observed] + random.normal(size=(20_000, 3)))  # The true log likelihoods.
    odds = np.exp(balanced) * prior

    def score(weight):
        predicted = (balanced + weight * np.log(prior)).argmax(1)
        return metrics.class_scores(metrics.confusion(observed, predicted, 0 * observed)[0])["macro_f1"]

    assert score(metrics.best_prior_weight(balanced, prior, odds / odds.sum(1, keepdims=True))) > max(
        score(0), score(1)
    )
