"""Match unpaired ATAC cells to RNA cells, through labels or peak–gene links.

Cycle and adversarial losses are equally content when two clusters are swapped, so they need this start.
"""

import numpy as np
from scipy.sparse import csr_array
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize

from scllm.scact.inputs import variance
from scllm.scact.shortcut import FOLDS, cross_fit, inverse_frequency, tfidf

N_STATES = 100
N_PARTNERS = 8
N_PROGRAMS = 20
ROUNDS = 4
TEMPERATURE = 0.1
# 1 would force both modalities to have the same composition, and 0 would ignore composition.
BALANCE = 0.5
PENALTY = 5.0


def anchor(
    peaks: csr_array,
    programs: np.ndarray,
    rng: np.random.Generator,
    *,
    effects: csr_array | None,
    loadings: np.ndarray,
    labels: tuple[np.ndarray, np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the expected programs of each ATAC cell, and RNA cells drawn from its matches.

    `effects` is peaks × genes. `labels` holds the codes of the ATAC and RNA cells, with -1 for none.
    """
    state, state_label = _states(programs[:, :N_PROGRAMS], labels[1], rng)
    sizes = np.bincount(state)
    centres = np.stack([programs[state == k].mean(axis=0) for k in range(len(sizes))])
    allowed = (labels[0][:, None] == state_label) | (labels[0][:, None] < 0)
    if effects is None:
        plan = normalize(allowed * sizes, "l1")
    else:
        plan = _match(peaks, effects, loadings[:N_PROGRAMS], centres[:, :N_PROGRAMS], sizes, allowed)
    cumulative = plan.cumsum(axis=1)
    draws = [
        (cumulative < rng.random((len(plan), 1)) * cumulative[:, -1:]).sum(axis=1) for _ in range(N_PARTNERS)
    ]
    drawn = np.stack(draws, axis=1)
    partners = np.argsort(state, kind="stable")[(sizes.cumsum() - sizes)[drawn] + rng.integers(sizes[drawn])]
    return (plan @ centres).astype(np.float32), partners


def _states(
    programs: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Group RNA cells into small states within labels, so that matching is linear in the cells."""
    state = np.empty(len(labels), int)
    for label in np.unique(labels):
        cells = labels == label
        n_states = max(1, min(N_STATES * cells.sum() // len(labels), cells.sum() // 10))
        found = KMeans(n_states, n_init=1, random_state=rng.integers(2**31)).fit_predict(programs[cells])
        state[cells] = (label + 1) * N_STATES + found
    codes, state = np.unique(state, return_inverse=True)
    return state, codes // N_STATES - 1


def _match(
    peaks: csr_array,
    effects: csr_array,
    loadings: np.ndarray,
    centres: np.ndarray,
    sizes: np.ndarray,
    allowed: np.ndarray,
) -> np.ndarray:
    """Match by gene activity, then sharpen the matches with what all peaks predict about them."""
    x = tfidf(peaks, inverse_frequency(peaks))
    activity = _without_depth(x, x @ _activity_weights(variance(x), effects, loadings))
    plan = _transport(activity, centres, sizes, allowed)
    for turn in range(ROUNDS):
        folds = np.random.default_rng(turn).integers(FOLDS, size=len(plan))
        predicted = _without_depth(x, cross_fit(x, (plan @ centres).astype(np.float32), folds, PENALTY)[2])
        predicted *= activity.std(axis=0) / (predicted.std(axis=0) + 1e-9)
        plan = _transport(predicted + activity / 2, centres, sizes, allowed)
    return plan


def _without_depth(x: csr_array, scores: np.ndarray) -> np.ndarray:
    depth = np.column_stack([np.ones(x.shape[0]), np.log1p(np.diff(x.indptr))])
    return scores - depth @ np.linalg.lstsq(depth, scores, rcond=None)[0]


def _activity_weights(variances: np.ndarray, effects: csr_array, loadings: np.ndarray) -> np.ndarray:
    """Return peaks × programs, which scores standardised gene activity as if it were expression."""
    # Linked peaks open nearly independently, so a gene's variance is the sum of theirs.
    spread = np.sqrt(variances @ effects)
    return effects @ (loadings / (spread + spread.mean() / 4 + 1e-9)).T.astype(np.float32)


def links_hold(peaks: csr_array, effects: csr_array, loadings: np.ndarray, rng: np.random.Generator) -> bool:
    """Tell whether genes that vary together have peaks that do, more than under shuffled links.

    Coordinates of the wrong genome build still link many peaks, but to the wrong genes.
    """
    x = tfidf(peaks[:: peaks.shape[0] // 5000 + 1], inverse_frequency(peaks))
    variances, n_genes, gains = variance(x), loadings.shape[1], []
    for order in [np.arange(n_genes), *(rng.permutation(n_genes) for _ in range(20))]:
        weights = _activity_weights(variances, effects, loadings[:10, order])
        gains.append(
            _without_depth(x, x @ weights).var(axis=0).sum() / ((variances @ weights**2).sum() + 1e-12)
        )
    return bool(gains[0] > np.mean(gains[1:]) + 3 * np.std(gains[1:]))


def _transport(cells: np.ndarray, centres: np.ndarray, sizes: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Return each cell's probabilities over states, by unbalanced optimal transport on cosines."""
    kernel = np.exp(normalize(cells) @ normalize(centres).T / TEMPERATURE) * allowed
    share = sizes / sizes.sum()
    pull = share
    for _ in range(50):
        pull = share / (kernel.T @ (1 / (kernel @ pull)) / len(cells) + 1e-30) ** BALANCE
    return normalize(kernel * pull, "l1")
