"""The extension as CMake packages it. Slicer's build system is not here, so a stand-in copies what it is given."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from PolypCADLib.kernels import CACHE_FOLDER
from Testing.harness.application import CHECKOUT

REPOSITORY = "https://example.org/SlicerPolypCAD"
SLICER_CONFIG = """
set(Slicer_USE_FILE ${CMAKE_CURRENT_LIST_DIR}/Nothing.cmake)
set(Slicer_EXTENSION_GENERATE_CONFIG ${Slicer_USE_FILE})
set(Slicer_EXTENSION_CPACK ${Slicer_USE_FILE})
file(WRITE ${CMAKE_BINARY_DIR}/addresses "${EXTENSION_HOMEPAGE} ${EXTENSION_ICONURL} ${EXTENSION_SCREENSHOTURLS}")
function(slicerMacroBuildScriptedModule)
  cmake_parse_arguments(MY "" NAME "SCRIPTS;RESOURCES" ${ARGN})
  foreach(file ${MY_SCRIPTS} ${MY_RESOURCES})
    get_filename_component(folder ${file} DIRECTORY)
    file(COPY ${CMAKE_CURRENT_SOURCE_DIR}/${file} DESTINATION ${CMAKE_BINARY_DIR}/modules/${folder})
  endforeach()
endfunction()
"""


def files_in(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    return {path.relative_to(folder): path.stat().st_mtime_ns for path in files}


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    slicer_folder = tmp_path_factory.mktemp("slicer-build")
    (slicer_folder / "SlicerConfig.cmake").write_text(SLICER_CONFIG)
    (slicer_folder / "Nothing.cmake").touch()
    # Always the same place, since compiled kernels are cached by their path.
    folder = CACHE_FOLDER / "packaged-extension"
    shutil.rmtree(folder, ignore_errors=True)
    cmake = shutil.which("cmake", path=Path(sys.executable).parent) or "cmake"
    settings = [f"-DSlicer_DIR={slicer_folder}", f"-DPOLYPCAD_REPOSITORY={REPOSITORY}"]
    # Slicer's own configuration needs the compilers. Nothing is built here, so none has to be installed.
    settings += [f"-DCMAKE_{tool}={shutil.which('true')}" for tool in ("C_COMPILER", "CXX_COMPILER", "MAKE_PROGRAM")]
    settings += [f"-DCMAKE_{language}_COMPILER_{step}=1" for language in ("C", "CXX") for step in ("FORCED", "ID_RUN")]
    subprocess.run([cmake, "-S", CHECKOUT, "-B", folder, *settings], check=True, capture_output=True)
    return folder


def test_cmake_packages_the_whole_tree(build):
    tree = {Path(top, path) for top in ("PolypCADLib", "Resources") for path in files_in(CHECKOUT / top)}
    assert set(files_in(build / "modules")) == tree | {Path("PolypCAD.py"), Path("pyproject.toml")}


def test_slicer_finds_one_module_in_a_checkout():
    """It runs every Python file that lies directly in a module path."""
    assert [path.name for folder in (CHECKOUT, CHECKOUT / "PolypCAD") for path in folder.glob("*.py")] == [
        "PolypCAD.py"
    ]


def test_it_has_what_the_extensions_index_asks_for(app, build):
    entry = json.loads((build / "PolypCAD.json").read_text())
    assert (entry["scm_url"], [entry["category"]]) == (REPOSITORY, app.parent.categories)
    homepage, *pictures = (build / "addresses").read_text().split()
    assert (homepage, len(pictures)) == (REPOSITORY, 2)
    for address in pictures:
        assert (CHECKOUT / address.removeprefix(f"{REPOSITORY}/raw/main/")).is_file()
    assert (CHECKOUT / "LICENSE").is_file()
    assert not app.parent.icon.isNull()


def test_slicers_start_imports_next_to_nothing(tmp_path):
    script = (
        "import sys; from Testing.harness.application import Application; before = set(sys.modules);"
        "Application(sys.argv[1]); print(*set(sys.modules) - before)"
    )
    added = subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=CHECKOUT, text=True).split()
    ours = {name.rpartition(".")[2] for name in added if name.startswith("PolypCAD")}
    assert ours == {"PolypCAD", "PolypCADLib", "workstation", "layouts", "desktop", "scratch"}
    assert not {name.partition(".")[0] for name in added} & {"scipy", "SimpleITK", "pydicom"}


def test_the_self_test_passes_from_the_packaged_layout_and_writes_nothing_there(build):
    modules = build / "modules"
    before = files_in(modules)
    command = [sys.executable, "-m", "Testing.harness", modules / "PolypCAD.py"]
    run = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert str(modules / "PolypCADLib") in run.stdout
    assert files_in(modules) == before
