site_name: sb3_xrl
strict: true
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences, {toc: {permalink: true, toc_depth: 2}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: sphinx
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - Start:
      - index.md
      - tutorial.md
      - gallery.md
  - Questions:
      - diagnose.md
      - outcomes.md
      - failures.md
      - highlights.md
      - what-if.md
      - inputs.md
      - reward-decomposition.md
      - compare.md
      - shapley.md
  - Your set-up:
      - preprocessing.md
      - reward-components.md
      - frames.md
      - shapley-environments.md
      - command-line.md
      - reports.md
      - resuming.md
  - Training and environments:
      - rddqn.md
      - team-training.md
      - sqddpg.md
      - highway.md
      - team-environments.md
  - How it is computed:
      - methods/diagnose.md
      - methods/what-if.md
      - methods/searches.md
      - methods/summaries.md
      - methods/inputs.md
      - methods/critics.md
      - methods/check.md
      - methods/shapley.md
  - Reference:
      - api.md
      - results.md
      - result-files.md
      - performance.md
      - highway-study.md
      - team-study.md
      - maintainers.md
