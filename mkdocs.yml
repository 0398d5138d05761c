site_name: edgeplant
use_directory_urls: false  # so that site/index.html works without a server
theme:
  name: readthedocs
  highlightjs: false  # it would come from a CDN
  navigation_depth: 3
extra_css: [mkdocs/tables.css]
hooks: [docs/mkdocs/readme.py]
exclude_docs: |
  *.py
  __pycache__/
markdown_extensions: [attr_list, mkdocs-click]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
  - Data:
      - Datasets: datasets.md
      - Splits: splits.md
      - Audit: audit.md
      - Data tools: data-tools.md
  - Models:
      - Recipes: recipes.md
      - Tasks: tasks.md
      - Training: training.md
      - Detection: detection.md
      - Segmentation: segmentation.md
      - Lesion vote: lesion-vote.md
      - Export: export.md
      - Your own model: importing.md
      - Running: running.md
      - Python: python.md
      - JavaScript: javascript.md
      - Compression: compression.md
      - Search: search.md
      - Your own model, faster: own-model.md
      - Spaces and swarms: search-spaces.md
  - In the field:
      - Adaptation: adaptation.md
      - Confidence: confidence.md
      - Improving a model: improving.md
      - Devices: devices.md
      - Device setup: device-setup.md
      - A phone's browser: browser-device.md
      - Native apps: native-apps.md
      - Testing a device: selftest.md
      - Field loop: field.md
      - Field report: field-report.md
      - A phone app: app.md
      - Robots: robots.md
      - ROS 2: ros.md
  - Reference:
      - Commands: commands.md
      - Troubleshooting: troubleshooting.md
      - Limits: limits.md
      - Stored formats: formats.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
