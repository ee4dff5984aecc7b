site_name: gramstep
site_description: Fast generalized linear models on one core or a cluster
site_dir: build/site
use_directory_urls: false  # so that the site can be read from the disk
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
hooks: [docs/generate.py]
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false  # the theme's fonts come from another host
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions: ["docs/generate.py:RunTimeDocstrings"]
            heading_level: 1
            inherited_members: true
            separate_signature: true
            line_length: 80
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Home: index.md
  - Getting started:
      - Installing: install.md
      - Tutorial: tutorial.md
      - Pricing motor insurance: pricing.md
      - From click logs to a served model: clicks.md
      - Coming from another library: migrating.md
  - Models:
      - Families and links: families.md
      - Formulas: formulas.md
      - Paths and cross-validation: paths.md
      - Standard errors and tests: inference.md
      - Streaming and updating: streaming.md
  - Deploying:
      - Serving: serving.md
      - Exports: exports.md
  - Scaling up:
      - Solvers and precision: solvers.md
      - Clusters: clusters.md
      - Dask: dask.md
      - GPUs: gpu.md
      - Planning and simulation: simulation.md
  - Reference:
      - Commands: commands.md
      - Python API:
          - Overview: api.md
          - api/GLMRegressor.md
          - api/GLMRegressorCV.md
          - api/LogisticRegression.md
          - api/LogisticRegressionCV.md
          - api/LinearSVC.md
          - scikit-learn's regressors:
              - api/LinearRegression.md
              - api/Ridge.md
              - api/RidgeCV.md
              - api/Lasso.md
              - api/LassoCV.md
              - api/ElasticNet.md
              - api/ElasticNetCV.md
              - api/PoissonRegressor.md
              - api/GammaRegressor.md
              - api/TweedieRegressor.md
          - Results: [api/Result.md, api/Plan.md, api/Path.md, api/Summary.md]
          - Settings: [api/SGD.md, api/ADMM.md, api/Precision.md]
          - Functions: [api/load.md, api/read_libsvm.md]
      - Data formats and limits: data.md
      - Model files and compatibility: files.md
  - About:
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
      - Changelog: changelog.md
