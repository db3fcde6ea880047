"""The jobs of the panel's Cohort section."""

from pathlib import Path
from typing import Any

from PolypCADLib.progress import Progress
from PolypCADLib.results.options import Options


def make_cohort(progress: Progress, tree: str, output: str) -> str:
    from PolypCADLib.research import discovery

    return discovery.make_cohort(Path(tree), Path(output), progress).account(Path(output))


def make_truth(progress: Progress, sources: list[str], output: str, reader: str | None, cohort: str | None) -> str:
    from PolypCADLib.research import truth_sources

    cohort_path = Path(cohort) if cohort else None
    return truth_sources.make_truth(list(map(Path, sources)), Path(output), reader, cohort_path).census()


def batch(progress: Progress, cohort: str, output: str, options: dict[str, Any], **settings: Any) -> None:
    from PolypCADLib.research.batch import run_batch

    run_batch(Path(cohort), Path(output), options=Options(**options), progress=progress, **settings)


def evaluate(progress: Progress, folder: str, truth: list[str], **settings: Any) -> dict[str, Any]:
    from PolypCADLib.research import evaluation

    return evaluation.evaluate(Path(folder), list(map(Path, truth)), progress=progress, **settings)


def train(
    progress: Progress, cohort: str, truth: str, output: str, folds: int, feature_table: str | None
) -> dict[str, Any]:
    from PolypCADLib.research import training

    table = Path(feature_table) if feature_table else None
    return training.train(
        Path(cohort), Path(truth), Path(output), folds=folds, feature_table=table, progress=progress
    ).card


def mrmc(progress: Progress, folder: str, truth: list[str], output: str, size_mm: int) -> list[str]:
    from PolypCADLib.research.mrmc import write_mrmc_table

    return write_mrmc_table(Path(folder), list(map(Path, truth)), Path(output), size_mm)


def slice_center(progress: Progress, path: str, series_uid: str | None, number: int) -> list[float]:
    from PolypCADLib.research.acrin import center_of_slice

    return center_of_slice(Path(path), series_uid, number).tolist()
