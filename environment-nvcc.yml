# The CUDA compiler, CUB, and the tools with which a test reads machine code. They live apart, so
# that a build for the CPU need not install them.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-cccl=12.9.27
  - cuda-cudart-dev=12.9.79
  - cuda-cuobjdump=12.9.82
  - cuda-nvcc-impl=12.9.86
  - cuda-nvdisasm=12.9.88
