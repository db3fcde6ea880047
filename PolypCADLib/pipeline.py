"""The whole method: from one patient's scans to a result folder."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache, lru_cache
from itertools import combinations
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from PolypCADLib.candidates.bayes import Regions, filter_regions, generate_regions
from PolypCADLib.candidates.masses import find_masses
from PolypCADLib.candidates.noise import check_noise
from PolypCADLib.candidates.selection import Seeds
from PolypCADLib.candidates.wall import Wall, wall_near, wall_of
from PolypCADLib.colon.anatomy import describe_colon
from PolypCADLib.colon.cleansing import changed_voxels
from PolypCADLib.colon.colon import Colon
from PolypCADLib.colon.connections import check_cut, cut_connections, drop_off_path
from PolypCADLib.colon.image_warnings import collect_warnings
from PolypCADLib.colon.matching import add_mismatch_warnings, match_positions
from PolypCADLib.colon.pairing import pair_findings
from PolypCADLib.colon.placement import locate_findings, remove_non_lesions
from PolypCADLib.colon.segmentation import find_colon
from PolypCADLib.errors import Refusal
from PolypCADLib.kernels import side_by_side, start_numba
from PolypCADLib.models.assessment import assess_candidates, find_candidates
from PolypCADLib.models.large_lesions import filter_findings, with_large_lesions
from PolypCADLib.models.model import SHIPPED, Model, load_model, voxel_model_name
from PolypCADLib.progress import Progress, part_of, silent
from PolypCADLib.results.anatomy import Anatomy, Centreline, Landmarks
from PolypCADLib.results.findings import Finding, Point, flatten_findings
from PolypCADLib.results.folder import check_output, find_ct, read_model_path, read_result, read_summary, write_result
from PolypCADLib.results.options import Options
from PolypCADLib.results.overwriting import OTHER_PATIENT, holds_other_scans, move_out_archived_reports
from PolypCADLib.results.quality_warnings import QualityWarning
from PolypCADLib.results.stored_corrections import read_reader_correction
from PolypCADLib.results.study import ScanResult, SparseMap, StudyResult
from PolypCADLib.scans.images import read_volume
from PolypCADLib.scans.reading import PendingScan, find_scans, read_pending
from PolypCADLib.scans.scan import Scan, checksum
from PolypCADLib.scans.volume import Volume

_CROP_MARGIN_MM = 20
_CLICK_REACH_MM = 8
_LARGE_VOXELS = 150_000_000
"""In a larger scan the anatomy and the candidates take turns, since together they need too much memory."""


@dataclass(frozen=True)
class Correction:
    """A reader's corrections to one scan's colon."""

    mask: Path | Volume | None = None
    landmarks: Landmarks = Landmarks()


def detect(
    scans: Sequence[Path | str | Scan | PendingScan],
    output: Path | str,
    *,
    model: Path | None = None,
    options: Options = Options(),
    corrections: Sequence[Correction | None] = (),
    overwrite: bool = False,
    progress: Progress = silent,
) -> StudyResult:
    """Find the polyps in one to three positions of one patient, and write the result folder.

    A result in `output` that shares no scan with `scans` is replaced only with `overwrite`.
    A scan with no entry in `corrections` keeps a reader's stored one. `Correction()` gives the automatic colon.
    """
    check_output(Path(output))
    pending = find_scans(scans)
    if corrections and len(corrections) != len(pending):
        raise Refusal(f"{len(corrections)} colon masks were given for {len(pending)} scans. Give one for each scan.")
    results, reader, load_once = [], read_pending(pending), cache(lambda: load_model(model))
    for index, correction in enumerate(corrections or [None] * len(pending)):
        report = part_of(progress, index, len(pending))
        report(0.0, "Reading the scan")
        scan, trained, _ = side_by_side(lambda: next(reader), load_once, start_numba)
        if correction is None:
            stored = read_reader_correction(Path(output), scan)
            correction = Correction(stored.mask, stored.landmarks)
        results.append(examine(scan, trained, options, correction, report))
        del scan  # before the next is read
    is_replacing = holds_other_scans(Path(output), [(result.checksum, result.source.series_uid) for result in results])
    if is_replacing and not overwrite:
        raise Refusal(f"{OTHER_PATIENT} Choose another directory, or give --overwrite (in Python, overwrite=True).")
    progress(0.95, "Writing the result")
    matchings = {(a, b): match_positions(results[a], results[b]) for a, b in combinations(range(len(results)), 2)}
    add_mismatch_warnings(results, matchings)
    pair_findings(results, matchings)
    threshold = trained.thresholds[options.classifier]
    study = StudyResult(
        scans=results, matchings=matchings, threshold=threshold, model_hash=trained.hash, options=asdict(options)
    )
    write_result(study, Path(output), model)
    if is_replacing:
        move_out_archived_reports(Path(output))
    progress(1.0, "Done")
    return study


@threadpool_limits.wrap(limits=1, user_api="blas")  # its threads gain nothing here, and change the last digits
def examine(
    scan: Scan,
    model: Model,
    options: Options = Options(),
    correction: Correction = Correction(),
    progress: Progress = silent,
) -> ScanResult:
    """Find the polyps in one position."""
    progress(0.1, "Finding the colon")
    with ThreadPoolExecutor(1) as beside:
        summed = beside.submit(checksum, scan)
        colon = _find_corrected_colon(scan, correction)
        lumen, position, gravity_lps = colon.lumen, colon.position, colon.gravity_lps
        rest = beside.submit(_describe, colon, correction.landmarks, scan.warnings)
        if scan.ct.values.size > _LARGE_VOXELS:
            rest.result()
        progress(0.35, "Finding candidates")
        wall = wall_of(scan, colon)
        del colon  # its cleansed CT is nearly as large as the scan
        regions, findings = find_polyps(wall, model, options, progress)
        (anatomy, cleansing, warnings), scan_checksum = rest.result(), summed.result()
    warnings += check_noise(wall.noise_hu)
    findings = filter_findings(findings, lambda found: remove_non_lesions(found, lumen, anatomy))
    locate_findings(flatten_findings(findings), anatomy)
    if options.rank_by == "size":
        findings.sort(key=lambda each: (not each.marked, -each.size_mm))
    crops = [scan.ct.around(each.center_lps_mm, each.size_mm / 2 + _CROP_MARGIN_MM) for each in findings]
    return ScanResult(
        source=scan.source,
        checksum=scan_checksum,
        grid=scan.ct.grid,
        position=position,
        gravity_lps=gravity_lps,
        colon_volume_ml=round(np.count_nonzero(lumen.values) * lumen.grid.voxel_mm3 / 1000, 1),
        warnings=[warning.message for warning in warnings],
        quality_warnings=warnings,
        findings=findings,
        crops=[Volume(crop.values.copy(), crop.grid) for crop in crops],  # a view would keep the whole scan alive
        lumen=lumen,
        anatomy=anatomy,
        maps={"cleansing": cleansing} | regions.maps(wall),
        landmarks=correction.landmarks,
        given_mask=correction.mask is not None,
        seen_in_training=scan_checksum in model.trained_on,
    )


def find_polyps(
    wall: Wall, model: Model, options: Options = Options(), progress: Progress = silent
) -> tuple[Regions, list[Finding]]:
    """Ye and Slabaugh's candidates; Lu's outline, score and size for each; and the masses."""
    voxel_model = model.voxel_models[voxel_model_name(options.shape_feature, options.prior)]
    regions = generate_regions(wall, voxel_model)
    if options.ye_filter:
        regions = filter_regions(regions, voxel_model)
    candidates = find_candidates(model, wall, regions, only_at_peaks=options.ye_filter)
    progress(0.65, "Outlining and measuring")
    with ThreadPoolExecutor(1) as beside:
        masses = beside.submit(find_masses, wall, model.parts["mass"].predict)
        findings = assess_candidates(model, options.classifier, wall, candidates)
    return regions, with_large_lesions(findings, masses.result(), wall, model, options.classifier)


def find_result_model(directory: Path, candidate: Path | None = None) -> Path | None:
    """Return the file of the model that made a result: `candidate`, the recorded path or the shipped model."""
    expected_hash = read_summary(directory)["model_hash"]
    for path in filter(None, (candidate, read_model_path(directory), SHIPPED)):
        with suppress(Refusal, OSError):
            if load_model(path).hash == expected_hash:
                return path
    return None


def outline_at(folder: Path, scan_index: int, point_lps_mm: Point, model: Path | None = None) -> Finding:
    """Outline and measure the polyp at a reader's click. The first call for a scan also reads its CT.

    `model` defaults to the one that made the result. The classifier is the result's.
    """
    model = model or find_result_model(Path(folder))
    if model is None:
        raise Refusal("The model that made this result has been moved or changed. Give its file as `model`.")
    study, scan = _opened(Path(folder), scan_index, read_summary(folder)["result_id"])
    result, click = study.scans[scan_index], np.array([point_lps_mm], float)
    if not result.lumen.around(click, _CLICK_REACH_MM).values.any():
        raise Refusal("That point is not at the colon's wall. Click on the polyp, or first add its piece of the colon.")
    wall = wall_near(scan, result.lumen, result.maps["cleansing"], click[0])
    classifier = study.options.get("classifier", Options().classifier)
    (finding,) = assess_candidates(load_model(model), classifier, wall, Seeds(*wall.nearest_surface(click[0])))
    locate_findings([finding], result.anatomy)
    return finding


def preview_correction(
    folder: Path, scan_index: int, correction: Correction, cut_lps_mm: Point | None = None, drop: bool = False
) -> tuple[Centreline, Volume | None]:
    """Return the path that `correction` would give, after a further cut or with `drop` of all that is off the path.

    With `drop`, also return the remaining lumen.
    """
    scan = _opened(Path(folder), scan_index, read_summary(folder)["result_id"])[1]
    colon = _find_corrected_colon(scan, correction)
    if cut_lps_mm:
        check_cut(colon.lumen, cut_lps_mm)
        colon = cut_connections(colon, [cut_lps_mm])
    line = describe_colon(colon, correction.landmarks).centreline
    return line, drop_off_path(colon, line) if drop else None


def _find_corrected_colon(scan: Scan, correction: Correction) -> Colon:
    mask = correction.mask
    colon = find_colon(scan, mask if mask is None or isinstance(mask, Volume) else read_volume(mask))
    return cut_connections(colon, correction.landmarks.cuts_lps_mm)


@lru_cache(maxsize=3)
def _opened(folder: Path, scan_index: int, result_id: str) -> tuple[StudyResult, Scan]:
    return read_result(folder), find_ct(folder, scan_index)


def _describe(
    colon: Colon, landmarks: Landmarks, input_warnings: tuple[str, ...]
) -> tuple[Anatomy, SparseMap, list[QualityWarning]]:
    anatomy = describe_colon(colon, landmarks)
    return anatomy, changed_voxels(colon), collect_warnings(input_warnings, colon, anatomy)
