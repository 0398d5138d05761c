site_name: edgeplant
theme:
  name: material
  font: false  # it would come from a CDN
  palette: {primary: teal, accent: teal}
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
extra:
  generator: false
  polyfills: [mkdocs/iframe-worker.js]  # the offline plugin adds one from a CDN unless it finds this name
extra_css: [mkdocs/style.css]
hooks: [docs/mkdocs/readme.py]
exclude_docs: |
  *.py
  __pycache__/
plugins:
  - search
  - offline  # so that site/index.html and its search work without a server
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            line_length: 90
            merge_init_into_class: true
markdown_extensions:
  - attr_list
  - mkdocs-click
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Overview: index.md
  - Tutorial: tutorial.md
  - Guides:
      - guides/own-photos.md
      - guides/own-model.md
      - guides/phone.md
      - guides/raspberry-pi.md
      - guides/jetson.md
      - guides/ros.md
      - guides/severity.md
      - guides/fewer-labels.md
  - Help:
      - glossary.md
      - troubleshooting.md
      - limits.md
      - benchmarks.md
  - Reference:
      - datasets.md
      - tasks.md
      - training.md
      - search.md
      - export.md
      - running.md
      - devices.md
      - field.md
      - apps.md
      - python.md
      - commands.md
      - formats.md
  - For contributors:
      - contributing.md
      - architecture.md
