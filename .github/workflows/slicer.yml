# Written from Slicer's sources and documentation. It has not been run.
name: Self-test in desktop Slicer

on: [push, pull_request, workflow_dispatch]

permissions:
  contents: read

jobs:
  self-test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - name: Install what Slicer needs, and software OpenGL
        run: |
          sudo apt-get update
          sudo apt-get install -y xvfb libgl1-mesa-dri libglu1-mesa libpulse-mainloop-glib0 libnss3 libasound2t64 qt5dxcb-plugin
      - name: Download Slicer
        run: |
          mkdir "$RUNNER_TEMP/slicer"
          curl --fail --location "https://download.slicer.org/download?os=linux&stability=release&version=5.12" |
            tar --extract --gzip --strip-components 1 --directory "$RUNNER_TEMP/slicer"
      # With --testing, a Python error sets the exit code, and the offer to install the worker's packages is accepted.
      - name: Run the self-test
        run: |
          xvfb-run --auto-servernum --server-args "-screen 0 1600x1000x24" "$RUNNER_TEMP/slicer/Slicer" \
            --no-splash --testing --additional-module-paths "$PWD/PolypCAD" \
            --python-code "import slicer.testing; slicer.testing.runUnitTest(['$PWD/PolypCAD'], 'PolypCAD')"
