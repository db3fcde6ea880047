"""The table that desktop Slicer makes of a TID 1500 report: no coded or text item reaches it."""

import json
import shutil
import subprocess
import sysconfig

import highdicom


def load_measurement_table(report_path, output_directory):
    """Return the table's name and its rows, each a tracking identifier followed by the numeric values."""
    assert not highdicom.sr.srread(report_path).content.get_planar_roi_measurement_groups()
    reader, metadata_path = (
        shutil.which("tid1500reader", path=sysconfig.get_path("scripts")),
        output_directory / "sr.json",
    )
    subprocess.run([reader, "--inputDICOM", report_path, "--outputMetadata", metadata_path], check=True)
    metadata = json.loads(metadata_path.read_bytes())
    rows = [
        [group["TrackingIdentifier"], *(float(item["value"]) for item in group["measurementItems"])]
        for group in metadata["Measurements"]
    ]
    return metadata["SeriesDescription"], rows
