site_name: Shardline
docs_dir: pages
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions: [pymdownx.superfences, tables, toc: {permalink: true}]
plugins:
  - search
  # So that the site works from a folder, with no server.
  - offline
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            allow_inspection: false
            docstring_style: null
            filters: ["!^_"]
            merge_init_into_class: true
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
# The pages that show source files.
not_in_nav: |
  *
  !/docs/**/*.md
nav:
  - README.md
  - Tutorials:
      - docs/tutorials/recommender.md
      - docs/tutorials/graph.md
      - docs/tutorials/point-clouds.md
      - docs/tutorials/cluster.md
  - docs/install.md
  - docs/glossary.md
  - Your own model:
      - docs/api.md
      - docs/pytorch.md
      - docs/recommenders.md
      - docs/serving.md
      - docs/operators.md
      - docs/spconv.md
      - docs/porting.md
      - python.md
      - C++ API: cpp/annotated.html
  - Built-in models:
      - docs/graphsage.md
      - docs/minkunet.md
      - docs/bmn.md
      - docs/psenet.md
      - docs/files.md
      - docs/training.md
  - Running jobs:
      - docs/launcher.md
      - docs/cluster.md
      - docs/pservers.md
      - docs/gpu.md
      - docs/checkpoints.md
      - docs/recovery.md
      - docs/replicas.md
      - docs/security.md
  - The project:
      - docs/performance.md
      - docs/architecture.md
      - docs/development.md
      - CHANGELOG.md
