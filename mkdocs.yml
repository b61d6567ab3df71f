site_name: rsel-backend
site_description: Label a set of images with few decisions, and prove how accurate the result is.
# Pages are plain files, so the built site also opens from disk.
use_directory_urls: false

theme:
  name: material
  # The site loads nothing from other hosts. For the same reason it has no repo_url, which the theme would query.
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
extra_css: [style.css]
# The tests import the examples, which leaves bytecode beside them.
exclude_docs: __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets: {check_paths: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            filters: ["!^_", "!^state$", "!^with_estimator$"]

nav:
  - Home: index.md
  - Tutorials:
      - tutorial/first-project.md
      - tutorial/python.md
  - How-to guides:
      - how-to/check-a-folder.md
      - how-to/connect-label-studio.md
      - how-to/import-labels.md
      - how-to/bring-your-own-model.md
      - how-to/label-tags.md
      - how-to/draw-boxes.md
      - how-to/draw-masks.md
      - how-to/label-video.md
      - how-to/review-on-sheets.md
      - how-to/work-with-a-team.md
      - how-to/finish-and-export.md
      - how-to/keep-a-set-growing.md
      - how-to/work-with-slices.md
      - how-to/audit-prelabels.md
      - how-to/train-a-model.md
      - how-to/run-in-production.md
      - how-to/add-a-kind.md
  - Reference:
      - reference/commands.md
      - reference/dashboard.md
      - reference/settings.md
      - reference/label-studio.md
      - reference/input-formats.md
      - reference/output-formats.md
      - reference/python.md
      - reference/benchmarks.md
  - Explanation:
      - method.md
      - architecture.md
