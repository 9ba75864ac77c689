# What the CUDA environment has beside environment.yml and environment-nvcc.yml. tools/setup.sh joins
# the three. This PyTorch takes the place of the CPU's, and timm is left out, as conda-forge has no
# torchvision for it.
dependencies:
  - pytorch=2.10.0=cuda129_mkl*
  - cuda-version=12.9
  - huggingface_hub=1
  - pyyaml=6.0.3
  # LibTorch's CUDA headers include theirs.
  - libcublas-dev=12.9
  - libcusolver-dev=11.7
  - libcusparse-dev=12.5
