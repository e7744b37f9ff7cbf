"""Fit the annotator's global settings on SOAR-RNA, and measure them on tissues left out of the fit.

Run `python scripts/fit_settings.py [all.csv]` and copy the values to `annotation/scoring.py` and
`annotation/retrieval.py`. Only eight weights and three calibration terms come from the benchmark's rows.
"""

import argparse

import numpy as np
import pandas as pd
from scipy import optimize, special

from scllm.annotation.scoring import Scorer
from scllm.annotation.vocabulary import Vocabulary
from scllm.bench import _soar_data
from scllm.bench._soar import clusters_of
from scllm.knowledge import ontology
from scllm.knowledge.atlas import bundled_atlas
from scllm.knowledge.celltypes import nearest_type

N_FOLDS = 5


def fit_weights(features: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Maximise the likelihood of the true types, from items × types × features."""
    features, truth = features[truth >= 0], truth[truth >= 0]
    observed = features[np.arange(len(truth)), truth].mean(0)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = features @ weights
        expected = np.einsum("it,itf->f", special.softmax(logits, 1), features) / len(truth)
        return special.logsumexp(logits, 1).mean() - observed @ weights, expected - observed

    return optimize.minimize(loss, np.zeros(features.shape[2]), jac=True).x


def fit_calibration(inputs: np.ndarray, agreement: np.ndarray) -> np.ndarray:
    """Fit a logistic curve to scores between 0 and 1."""

    def loss(terms: np.ndarray) -> float:
        return np.mean(np.logaddexp(0, inputs @ terms) - agreement * (inputs @ terms))

    return optimize.minimize(loss, np.zeros(inputs.shape[1])).x


def main() -> None:
    """Print the settings and the cross-validated agreement."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?")
    source = _soar_data.load(parser.parse_args().data)
    items = source.items[(source.items["markers"] != "") & source.items["true_id"].notna()]
    atlas = bundled_atlas()
    scores = list(Scorer(atlas).score(clusters_of(items)))
    features = np.array([np.column_stack(list(score.features.values())) for score in scores])
    nearest = [nearest_type(ontology.current(term)) for term in items["true_id"]]
    truth = np.array([atlas.types.index(kind) if kind else -1 for kind in nearest])

    folds = pd.factorize(items["tissue"].fillna(items["dataset"]).str.lower())[0] % N_FOLDS
    credit = np.empty(features.shape[:2])
    for fold in range(N_FOLDS):
        weights = fit_weights(features[folds != fold], truth[folds != fold])
        credit[folds == fold] = (
            special.softmax(features[folds == fold] @ weights, 1) @ Vocabulary(atlas).credit
        )
    chosen = [atlas.types[i].id for i in credit.argmax(1)]
    agreement = np.array(list(map(source.hou_ji, chosen, items["true_id"])))
    strength = np.log(np.maximum(features[:, :, 0].max(1), 0.1))
    inputs = np.column_stack([np.ones(len(items)), credit.max(1), strength])

    print(
        "WEIGHTS", dict(zip(scores[0].features, fit_weights(features, truth).round(2).tolist(), strict=True))
    )
    print("CALIBRATION", fit_calibration(inputs, agreement).round(2).tolist())
    print(f"Agreement on {len(items)} lists, each tissue left out of the fit: {agreement.mean():.3f}")


if __name__ == "__main__":
    main()
