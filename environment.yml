# Everything that builds, tests and lints Shardline. tools/setup.sh installs it.
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Toolchain. Bazel links gRPC itself, so the two versions move together.
  - bazel=7.7.1
  - gxx_linux-64=14.4.0
  - sysroot_linux-64=2.28
  - mold=2.40.4
  - python=3.13
  # Libraries
  - fast_float=8.1.0
  - geos=3.14.1
  - glog=0.7.1
  - libabseil=20260107.1
  - libcrc32c=1.1.2
  - libevent=2.1.12
  - libgrpc=1.78.1
  - libhwy=1.4.0
  - liblzf=3.6
  - libopencv=4.13.0=headless*
  - libpng=1.6.59
  - libprotobuf=6.33.5
  - libzip=1.12.1
  - nlohmann_json=3.12.0
  - openssl=3.6
  - pytorch=2.10.0=cpu_mkl*
  - yaml-cpp=0.8.0
  - zlib=1.3.2
  # Tests
  - gmock=1.17.0
  - gtest=1.17.0
  - numpy=2.5.4
  - openmpi=5.0.11
  - pillow=12.3.0
  - pyclipper=1.4.0
  - pytest=9.1.1
  - pytest-xdist=3.8.0
  - safetensors=0.7.0
  - scipy=1.18.1
  - tensorboard=2.20.0
  - timm=1.0.27
  # Linters
  - buildifier=8.5.1
  - clang-22=22.1.0  # for the compiler headers that clang-tidy reads
  - clang-format=22.1.0
  - clang-tools=22.1.0
  - mypy=1.20.0
  - ruff=0.16.9
  - shellcheck=0.11.0
