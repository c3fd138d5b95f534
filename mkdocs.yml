# The manual as a site: .venv/bin/mkdocs build --strict, or .venv/bin/mkdocs serve.
site_name: Rowbank
site_dir: build/site
theme:
  name: readthedocs
  highlightjs: false # It would be loaded from another site.
extra_css: [site.css]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Contents: README.md
  - concepts.md
  - Guides:
      - guides/install.md
      - guides/pytorch.md
      - guides/keras.md
      - guides/jax.md
      - guides/numpy.md
      - guides/cpp.md
      - guides/grpc.md
      - guides/examples.md
      - guides/checkpoints.md
      - guides/pipelining.md
      - guides/distributed.md
      - guides/snapshots.md
      - guides/keys.md
      - guides/policies.md
      - guides/precision.md
      - guides/import-export.md
      - guides/search.md
      - guides/changes.md
      - guides/sparse.md
      - guides/products.md
  - Operations:
      - operations/cluster.md
      - operations/deployment.md
      - operations/security.md
      - operations/namespaces.md
      - operations/monitoring.md
      - operations/recovery.md
  - Reference:
      - reference/server.md
      - reference/cli.md
      - reference/python.md
      - reference/frameworks.md
      - reference/optimizers.md
      - reference/file-formats.md
      - reference/metrics.md
      - reference/guarantees.md
      - reference/limits.md
      - reference/performance.md
  - Internals:
      - internals/architecture.md
      - internals/replication.md
      - internals/formats.md
      - internals/hashes.md
      - internals/benchmark.md
      - internals/testing.md
      - internals/contributing.md
