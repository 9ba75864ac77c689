# What builds the manual's site. tools/docs installs it.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - doxygen=1.18.0
  - mkdocs=1.6.1
  - mkdocs-material=9.7.6
  - mkdocstrings-python=2.0.2
  - python=3.13
