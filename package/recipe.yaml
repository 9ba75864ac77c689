# tools/package fills this in, and builds it beside what tools/install has made.
recipe:
  name: shardline
  version: "@VERSION@"

source:
  path: installed

about:
  summary: Parameter servers and sparse operators for distributed training
  license: Apache-2.0
  license_file: LICENSE

outputs:
  # The pserver, tables from C++, and the Python package. It goes with any PyTorch, or none.
  - package:
      name: shardline-client
    build:
      script: cp -r bin include lib share "$PREFIX"
      files:
        exclude:
          - bin/shardline
          - include/shardline/torch/*
          - lib/libshardline_torch.so
        include:
          - "**"
    requirements:
      run:
        - __glibc >=2.28
        - libgcc >=14
        - libstdcxx >=14
        - numpy >=2
        - python 3.13.*
        - python_abi 3.13.* *_cp313
        # The client's libraries

  - package:
      name: shardline
    build:
      script: cp -r bin include lib share "$PREFIX"
      files:
        - bin/shardline
        - include/shardline/torch/*
        - lib/libshardline_torch.so
    requirements:
      run:
        - ${{ pin_subpackage("shardline-client", exact=True) }}
        - llvm-openmp
        # The other libraries
