site_name: daskem
site_description: Expectation-Maximization for data larger than memory, on Dask
theme:
  name: mkdocs
  highlightjs: false
nav:
  - Start: index.md
  - Guide:
      - Whole jobs: jobs.md
      - Data: data.md
      - Tables: tables.md
      - Object stores: remote.md
      - Fitting: fitting.md
      - Models: models.md
      - Results: results.md
      - Hidden Markov models: hmm.md
      - Your own model: your-own-model.md
      - Schedulers: schedulers.md
      - Checkpoints: checkpoints.md
      - Command line: command-line.md
      - Files: files.md
      - Plots: plots.md
      - Coming from scikit-learn or hmmlearn: coming-from.md
  - Background:
      - Mathematics: mathematics.md
      - Performance: performance.md
      - Architecture: architecture.md
  - API: api.md
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_options:
              warnings: false # parameters are dataclass fields, and several share a line
            filters: ["!^_"]
            extensions: [docs/live_docstrings.py]
            inherited_members: true
            show_bases: false
            heading_level: 3
            members_order: source
            show_root_heading: true
            show_root_full_path: false
            show_source: false
