site_name: dpopt
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
markdown_extensions:
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            members_order: source
            separate_signature: true
            docstring_section_style: list
hooks:
  - docs/hooks.py
exclude_docs: |
  /hooks.py
  __pycache__/
validation:
  anchors: warn
nav:
  - index.md
  - tutorial.md
  - Writing a model:
      - modelling.md
      - library.md
      - scenarios.md
      - tables.md
      - models-from-arrays.md
      - graphs.md
      - other-tools.md
  - Solving it:
      - criteria.md
      - solving.md
      - checking.md
      - constraints.md
      - linear-programs.md
      - approximate.md
  - Using the answer:
      - reading-policies.md
      - plots.md
      - reports.md
      - studies.md
  - Teaching:
      - teaching.md
      - duality.md
  - Reference:
      - formats.md
      - performance.md
      - architecture.md
      - api.md
