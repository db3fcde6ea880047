"""CPU time of fitting MILRVM at the size of a large training run, and of the exported boosted trees."""

import time

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from PolypCADLib.learning.export import export
from PolypCADLib.learning.milrvm import MILRVM


def cpu_seconds(work):
    start = time.process_time()
    return work(), time.process_time() - start


def main():
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(20_000, 30)) @ rng.normal(size=(30, 200)) + rng.normal(size=(20_000, 200))).astype(np.float32)
    score = x[:, :10].sum(axis=1) + rng.logistic(0, 4, len(x))
    y = score > np.quantile(score, 0.92)
    model, seconds = cpu_seconds(lambda: MILRVM().fit(x, y, bags=np.cumsum(y) * 2 // 3))
    print(f"MILRVM, 20,000 x 200: {seconds:.1f} s, {model.n_iter_} rounds, {model.support_.sum()} features kept")

    trees = HistGradientBoostingClassifier(max_depth=6, early_stopping=False).fit(x[:5000, :40], y[:5000])
    predictor, rows = export(trees), np.tile(x[:, :40], (5, 1))
    predictor.predict(rows[:1])
    ours, theirs = (cpu_seconds(work)[1] for work in (lambda: predictor.predict(rows), lambda: trees.predict(rows)))
    print(f"100 trees of depth 6 on 100,000 rows: {ours:.2f} s exported, {theirs:.2f} s in scikit-learn")


if __name__ == "__main__":
    main()
