"""Reports as HTML, CSV and DICOM."""
