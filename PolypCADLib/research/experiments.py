"""Repeating the two papers' experiments on a cohort."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from PolypCADLib.errors import Refusal
from PolypCADLib.models.assessment import predict
from PolypCADLib.models.model import Model
from PolypCADLib.progress import Progress, silent
from PolypCADLib.reporting.pages import render
from PolypCADLib.research.examples import NEGATIVE, LabelledScan
from PolypCADLib.research.experiments_lu import lu_tables
from PolypCADLib.research.experiments_ye import YeExperiments
from PolypCADLib.research.plots import density_plot
from PolypCADLib.research.training_table import CandidateTable, candidate_table
from PolypCADLib.results.files import write_atomically
from PolypCADLib.results.records import to_json, to_plain

_LEAST_PATIENTS = 3


def run_experiments(
    scans: Sequence[LabelledScan], output: Path, model: Model, progress: Progress = silent
) -> dict[str, Any]:
    """Write experiments.json and experiments.html. The model gives the stages up to the outline."""
    output.mkdir(parents=True, exist_ok=True)
    ye, tables, polyps, sources = YeExperiments(model), [], 0, set()
    for index, scan in enumerate(scans):
        progress(0.8 * index / len(scans), "Outlining candidates")
        example = scan.load()
        if example.checksum in model.trained_on:
            raise Refusal(f"The model was trained on patient {scan.patient}. Use other patients, or another model.")
        ye.add(example)
        polyps += len(example.polyps())
        sources |= {lesion.source or "not stated" for _, lesion in example.polyps()}
        if table := candidate_table(example, scan.patient, index, model):
            tables.append(table)
    if len({name for each in tables for name in each.patient[each.positive]}) < _LEAST_PATIENTS:
        raise Refusal(f"The experiments need at least {_LEAST_PATIENTS} patients with located polyps.")
    progress(0.8, "Cross-validating by patient")
    table = CandidateTable.joined(tables)
    figures = {"model_hash": model.hash, "scans": len(scans), "polyps": polyps, "sources": sorted(sources)}
    figures["tables"] = ye.tables() | lu_tables(table, polyps, predict(model.parts, "overlap", table.features))
    core = np.log10(table.features["ProbSum_0"] + 1e-3)
    density = density_plot({"Polyps": core[table.positive], "False": core[table.lesion == NEGATIVE]}, "log10 ProbSum_0")
    page = render("experiments.html", "PolypCADLib.research", density=density, **figures)
    write_atomically(output / "experiments.json", to_json(to_plain(figures)))
    write_atomically(output / "experiments.html", page.encode())
    return figures
