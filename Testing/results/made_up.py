"""Small results made without the detector: a straight tube along the slice axis, with balls for findings."""

import numpy as np

from PolypCADLib.results.anatomy import Anatomy, Centreline, Matching, Narrowing, SegmentQuality, Surface
from PolypCADLib.results.findings import SEGMENTS, Finding
from PolypCADLib.results.study import ScanResult, SparseMap, StudyResult
from PolypCADLib.scans.scan import Source
from PolypCADLib.scans.volume import Grid, Volume

GRID = Grid((300, 40, 40), np.ones(3), np.array([-20.0, -20.0, 0.0]))
SEGMENT_MM = 50.0


def ball(center, size_mm, grid=GRID):
    crop = grid.crop(grid.box_around(center, size_mm / 2))
    points = crop.to_lps(np.moveaxis(np.indices(crop.shape), 0, -1))
    return Volume(np.linalg.norm(points - center, axis=-1) <= size_mm / 2, crop)


def finding(along_mm, size_mm=8.0, probability=0.9, lesion=1, grid=GRID, **changes):
    x, y, z = center = tuple(grid.to_lps((along_mm, grid.shape[1] / 2, grid.shape[2] / 2 + 10)).tolist())
    fields = {
        "center_lps_mm": center,
        "size_mm": size_mm,
        "probability": probability,
        "marked": probability >= 0.5,
        "size_interval_mm": (size_mm - 1, size_mm + 1),
        "diameters_mm": (size_mm, size_mm, size_mm / 2),
        "diameter_ends_lps_mm": ((x, y, z - size_mm / 2), (x, y, z + size_mm / 2)),
        "tip_lps_mm": (x - size_mm / 2, y, z),
        "normal_lps": (-1.0, 0.0, 0.0),
        "volume_mm3": size_mm**3 / 2,
        "mean_hu": 40.0,
        "shape": "sessile",
        "mask": ball(center, size_mm, grid),
        "evidence": {"height": 1.5},
        "segment": SEGMENTS[min(int(along_mm // SEGMENT_MM), 5)],
        "distance_from_anus_mm": float(along_mm),
        "lesion": lesion,
    }
    return Finding(**fields | changes)


def anatomy(grid=GRID, unexamined=None, narrowings=()):
    along = np.arange(float(grid.shape[0]))
    points = grid.to_lps(np.column_stack([along, np.full((len(along), 2), np.array(grid.shape[1:]) / 2)]))
    segment = np.minimum(along // SEGMENT_MM, 5).astype(np.uint8)
    up = np.tile(grid.axes[1], (len(along), 1))
    centreline = Centreline(points, along, up, np.full(len(along), 10.0), np.zeros(len(along), np.uint8), segment)
    vertices = (points[:12] + np.tile(np.eye(3), (4, 1))).astype(np.float32)
    triangles = (np.arange(10)[:, None] + np.arange(3)).astype(np.int32)
    surface = Surface(vertices, triangles, along[:12].astype(np.float32), np.zeros(12, np.float32), along[:12] > 9)
    quality = tuple(SegmentQuality(name, SEGMENT_MM, 20.0, 0.1, (unexamined or {}).get(name, 0.0)) for name in SEGMENTS)
    return Anatomy(centreline, surface, quality, tuple(narrowings))


def narrowing(along_mm, kind="thick-walled", length_mm=20.0):
    return Narrowing(
        kind, (0.0, 0.0, float(along_mm)), float(along_mm), length_mm, SEGMENTS[int(along_mm // SEGMENT_MM)]
    )


def scan(findings=(), checksum="supine-ct", grid=GRID, seed=0, **changes):
    random = np.random.default_rng(seed)
    ct = Volume(random.integers(-1024, 3000, grid.shape, dtype=np.int16), grid)
    lumen = Volume(ct.values < 0, grid).crop((slice(1, -1), slice(4, -4), slice(3, -6)))
    index = np.flatnonzero(random.random(lumen.values.size) < random.choice([0, 0.01, 0.9]))
    fields = {
        "source": Source(None, "1.2.3", "key"),
        "checksum": checksum,
        "grid": grid,
        "position": checksum.split("-")[0],
        "gravity_lps": (0.0, 1.0, 0.0),
        "colon_volume_ml": 770.0,
        "warnings": ["86 slices are missing"],
        "findings": list(findings),
        "crops": [ct.around(each.center_lps_mm, 10) for each in findings],
        "lumen": lumen,
        "anatomy": anatomy(grid),
        "maps": {"k2": SparseMap(lumen.grid, index, random.random(len(index), np.float32))},
    }
    return ScanResult(**fields | changes)


def study(*findings_by_scan, model_hash="model-a", **changes):
    names = ("supine-ct", "prone-ct", "decubitus-ct")
    scans = [scan(findings, name, **changes) for findings, name in zip(findings_by_scan, names, strict=False)]
    along = np.linspace(0, 299, 20)
    matchings = {(a, b): Matching(along, along, along * 0) for b in range(len(scans)) for a in range(b)}
    return StudyResult(scans=scans, matchings=matchings, threshold=0.5, model_hash=model_hash, options={"prior": "mrf"})
