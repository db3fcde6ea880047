cmake_minimum_required(VERSION 3.20...3.28)
project(PolypCAD)

set(POLYPCAD_REPOSITORY "" CACHE STRING "The web address of the public repository. Every other address is made from it.")

set(EXTENSION_HOMEPAGE "${POLYPCAD_REPOSITORY}")
set(EXTENSION_CONTRIBUTORS "The PolypCAD contributors")
set(EXTENSION_DESCRIPTION "Finds, outlines and measures colon polyps in CT colonography, with a virtual fly-through to review them. For research only.")
set(EXTENSION_ICONURL "${POLYPCAD_REPOSITORY}/raw/main/Resources/Icons/PolypCAD.png")
set(EXTENSION_SCREENSHOTURLS "${POLYPCAD_REPOSITORY}/raw/main/docs/images/workstation.png")
set(EXTENSION_DEPENDS "NA")
set(EXTENSION_LICENSE_FILE "${CMAKE_CURRENT_SOURCE_DIR}/LICENSE")
set(EXTENSION_README_FILE "${CMAKE_CURRENT_SOURCE_DIR}/README.md")

if(NOT POLYPCAD_REPOSITORY)
  message(WARNING "Set POLYPCAD_REPOSITORY before you publish this extension.")
endif()

# The entry to submit to the Extensions Index.
file(CONFIGURE OUTPUT PolypCAD.json @ONLY CONTENT [[
{
  "$schema": "https://raw.githubusercontent.com/Slicer/Slicer/main/Schemas/slicer-extension-catalog-entry-schema-v1.0.1.json#",
  "build_dependencies": [],
  "build_subdirectory": ".",
  "category": "Segmentation",
  "scm_revision": "main",
  "scm_url": "@POLYPCAD_REPOSITORY@",
  "tier": 1
}
]])

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(PolypCAD)

# These are packaged from here, because Slicer's macro silently drops a path that starts with "../".
file(GLOB_RECURSE resources RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS PolypCADLib/* Resources/*)
list(FILTER resources EXCLUDE REGEX "/(__pycache__/|\\.)")
set(scripts ${resources})
list(FILTER scripts INCLUDE REGEX "\\.py$")
list(FILTER resources EXCLUDE REGEX "\\.py$")
# The worker's requirements are read from pyproject.toml.
slicerMacroBuildScriptedModule(NAME PolypCADLib SCRIPTS ${scripts} RESOURCES ${resources} pyproject.toml)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
