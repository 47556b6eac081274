site_name: athena_py
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer]
nav:
  - Getting started: index.md
  - Losses: losses.md
  - SciPy and linear fits: fitting.md
  - Curves: curves.md
  - Estimators and plots: estimators.md
  - Prevalence: prevalence.md
  - Quantification: quantification.md
  - Parity: parity.md
  - Differences from athena: athena.md
  - Fortran: fortran.md
  - Command line: command-line.md
  - Clusters: clusters.md
  - Performance: performance.md
  - Architecture: architecture.md
  - API reference: api.md
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            show_root_heading: true
            show_bases: false
            merge_init_into_class: true
            separate_signature: true
            filters: ["!^_", "^__call__$"]
