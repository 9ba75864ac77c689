# The CUDA compiler and Thrust. They live apart, so that a build for the CPU need not install them.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-cccl=12.9.27
  - cuda-cudart-dev=12.9.79
  - cuda-nvcc-impl=12.9.86
