site_name: pyg_lib
strict: true
use_directory_urls: false # So that the pages open from the disk.

# The site has the layout of the repository, so that one link serves both.
docs_dir: .
exclude_docs: |
  /**
  !/README.md
  !/CHANGELOG.md
  !/docs/**
  !/examples/*.py
  !/examples/*.cu
  !/test/data/interface.txt

validation:
  absolute_links: warn
  anchors: warn
  unrecognized_links: warn

theme:
  name: readthedocs
  highlightjs: false # It would come from the network.

markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences

plugins:
  - same-dir
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { returns_multiple_items: false }
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
