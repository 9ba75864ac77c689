# What builds the conda packages, and the projects that test them.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cmake=4.2
  - ninja=1.13
  - patchelf=0.17.2
  - rattler-build=0.63.0
