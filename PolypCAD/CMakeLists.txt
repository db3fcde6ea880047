slicerMacroBuildScriptedModule(NAME PolypCAD SCRIPTS PolypCAD.py)

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT PolypCAD.py)
endif()
