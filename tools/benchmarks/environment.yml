# The peers that need an older Python than Shardline's, and the allocator that PyTorch's tuning
# guide recommends. tools/compare installs it.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gperftools=2.18.1
  - pyg-lib=0.4.0=cpu*
  - python=3.12
  - pytorch=2.7.1=cpu_mkl*
