site_name: logitree
theme: readthedocs
strict: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3
            members_order: source
nav:
  - index.md
  - installing.md
  - tutorial.md
  - model.md
  - formulas.md
  - from-r.md
  - reproducing.md
  - pooling.md
  - groups.md
  - beliefs.md
  - sampling.md
  - reading.md
  - poststratification.md
  - tables.md
  - meaning.md
  - imputation.md
  - surveys.md
  - ensembles.md
  - many.md
  - sklearn.md
  - command-line.md
  - calibration.md
  - performance.md
  - limits.md
  - api.md
  - file-format.md
  - architecture.md
