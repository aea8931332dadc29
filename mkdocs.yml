# The manual. `make docs` builds it into build/site, and fails on any warning.
site_name: pylann
site_description: Measure how complex a neural network or a Boolean function is.
site_dir: build/site
strict: true
use_directory_urls: false # So that links also work without a server.

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/researcher.md
      - tutorials/engineer.md
      - tutorials/boolean.md
  - Measuring a network:
      - lann.md
      - reading.md
      - models.md
      - model-files.md
      - any-model.md
      - data.md
  - Studying networks:
      - analyses.md
      - comparing.md
      - training.md
      - regions.md
  - Stand-ins:
      - export.md
      - transformer.md
      - proofs.md
      - solvers.md
  - Boolean functions:
      - boolean.md
      - circuits.md
      - sweeps.md
      - dropins.md
  - The papers:
      - method.md
      - hu.md
      - franco.md
  - Reference:
      - glossary.md
      - limits.md
      - command.md
      - formats.md
      - performance.md
      - cuda.md
      - architecture.md
  - Python API:
      - api/index.md
      - api/build.md
      - api/result.md
      - api/networks.md
      - api/analyses.md
      - api/exceptions.md
      - api/boolean.md
      - api/plot.md
      - api/training.md
      - api/dropin.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # The site loads nothing from other hosts.
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
  features:
    - content.code.copy
    - navigation.footer
    - navigation.indexes
    - search.highlight
    - toc.follow

extra_css:
  - assets/site.css

markdown_extensions:
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search:
      separator: '[\s\-_.,:;=()\[\]"`/]+' # So that "certified" finds pylann.build_certified.
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [dataclasses, tools/api_reference.py] # Ours needs the constructors.
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
              warn_unknown_params: false # The extension checks these, as an entry may name several.
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            group_by_category: false
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            line_length: 80
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_source: false
            show_symbol_type_heading: true
            show_attribute_values: false
