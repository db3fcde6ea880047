"""Every form of a scan reads as the clean one, or is refused with its cause."""

import subprocess
import sys

import numpy as np
import pytest

from PolypCADLib.errors import Refusal
from PolypCADLib.scans.reading import read_scan, read_scans
from PolypCADLib.scans.scan import Scan, checksum
from Testing.scans.forms import REFUSED, SAME_VOXELS, image_file, small_ct

CT = small_ct()


@pytest.mark.parametrize("form", SAME_VOXELS)
def test_form_reads_as_the_clean_scan(form, tmp_path):
    scan = read_scan(SAME_VOXELS[form](CT, tmp_path))

    np.testing.assert_array_equal(scan.ct.values, CT.values, strict=True)
    corners = np.vstack([np.zeros(3), np.diag(CT.grid.shape)])
    np.testing.assert_allclose(scan.ct.grid.to_lps(corners), CT.grid.to_lps(corners), atol=1e-3)
    assert scan.ct.values.flags.c_contiguous
    assert scan.warnings == ()
    assert checksum(scan) == checksum(Scan(CT))


@pytest.mark.parametrize("form", REFUSED)
def test_form_is_refused_with_its_cause_and_no_other_output(form, tmp_path, capfd):
    write, cause = REFUSED[form]
    path = write(CT, tmp_path)
    capfd.readouterr()

    with pytest.raises(Refusal, match=cause) as refusal:
        list(read_scans([path]))

    assert tmp_path.name not in str(refusal.value)
    assert capfd.readouterr() == ("", "")


def test_reading_a_nrrd_does_not_import_pydicom(tmp_path):
    code = "import sys, PolypCADLib.scans.reading as r; r.read_scan(sys.argv[1]); sys.exit('pydicom' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, image_file(CT, tmp_path)]).returncode == 0
