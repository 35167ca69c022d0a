# Each stage declares the settings and code that it uses, and no others; streetshift's tests check both.
stages:
  # Catches a misspelt key that no other stage declares.
  check_settings:
    cmd: streetshift check
    params:
      - params.yaml:

  # One file a stage, with the hashes of the modules that it imports. Only those of changed code change.
  fingerprint_code:
    cmd: streetshift fingerprint
    deps:
      - ${code}
      - methods
    params:
      - own_methods
      - transfer.further_methods
      - transfer.sensitivities.methods
    outs:
      - .streetshift/code:
          cache: false

  transfer_demo:
    foreach: ${generated.transfer}
    do:
      cmd: streetshift transfer demo
      deps:
        - .streetshift/code/transfer_demo
      params: [transfer.demo]
      outs: [data/demo/transfer]

  transfer_prepare:
    foreach: ${studies.transfer}
    do:
      cmd: streetshift transfer prepare
      deps:
        - ${transfer.source.path}
        - ${transfer.source.crosswalk}
        - .streetshift/code/transfer_prepare
      params:
        - transfer.source
        - transfer.cities
        - transfer.features
        - transfer.tasks
        - transfer.composite
        - transfer.partition
      outs: [data/prepared/transfer]

  transfer_gate:
    foreach: ${studies.transfer}
    do:
      cmd: streetshift transfer gate
      deps:
        - ${transfer.source.path}
        - data/prepared/transfer
        - expectations/partition_counts.json
        - expectations/missing_targets.json
        - expectations/split_leakage.json
        - expectations/forbidden_features.json
        - expectations/preprocessing.json
        - expectations/linear_probe.json
        - expectations/determining_features.json
        - expectations/fixed_held_out_ids.json
        - expectations/city_overlap.json
        - .streetshift/code/transfer_gate
      params:
        - transfer.source.path
        - transfer.source.columns
        - transfer.source.ranges
        - transfer.tasks
        - transfer.composite
        - transfer.features.vegetation
        - transfer.partition
        - transfer.exact_counts
      outs:
        - metrics/gates/transfer.json:
            cache: false

  transfer_fit:
    matrix:
      run: ${studies.transfer}
      method: ${transfer.methods}
    cmd: streetshift transfer fit ${item.method}
    deps:
      - data/prepared/transfer
      - metrics/gates/transfer.json
      - .streetshift/code/transfer_fit-${item.method}
    params:
      - transfer.tasks
      - transfer.options.${item.method}
      - transfer.seeds
      - transfer.network
      - transfer.training
      - compute.device
      - compute.precision
    outs:
      - data/predictions/transfer/primary-${item.method}
      - models/fits/transfer/${item.method}
      - models/candidates/transfer/${item.method}.parquet

  transfer_best:
    foreach: ${studies.transfer}
    do:
      cmd: streetshift transfer best
      deps:
        - data/prepared/transfer
        - metrics/gates/transfer.json
        - models/candidates/transfer
        - .streetshift/code/transfer_best
      params:
        - transfer.tasks
        - transfer.methods
        - transfer.options
        - transfer.selection
        - transfer.network
        - transfer.training
      outs:
        - data/predictions/transfer/primary-best
        - models/transfer

  transfer_spatial:
    matrix:
      run: ${studies.transfer}
      setting: ${transfer.partition.further}
    cmd: streetshift transfer spatial ${item.setting}
    deps:
      - data/prepared/transfer
      - metrics/gates/transfer.json
      - .streetshift/code/transfer_spatial
    params:
      - transfer.tasks
      - transfer.further_methods
      - transfer.options
      - transfer.seeds
      - transfer.network
      - transfer.training
      - compute.device
      - compute.precision
    outs:
      - data/predictions/transfer/spatial-${item.setting}

  transfer_continuation:
    matrix:
      run: ${studies.transfer}
      parent: ${transfer.continuation.parents}
    cmd: streetshift transfer continuation ${item.parent}
    deps:
      - data/prepared/transfer
      - metrics/gates/transfer.json
      - models/fits/transfer/${item.parent}
      - .streetshift/code/transfer_continuation-${item.parent}
    params:
      - transfer.tasks
      - transfer.options.${item.parent}
      - transfer.continuation.budgets
      - transfer.continuation.training
      - transfer.seeds
      - transfer.network
      - transfer.training
      - compute.device
      - compute.precision
    outs:
      - data/predictions/transfer/continuation-${item.parent}

  transfer_sensitivity:
    matrix:
      run: ${studies.transfer}
      name: ${transfer.sensitivities.run}
    cmd: streetshift transfer sensitivity ${item.name}
    deps:
      - data/prepared/transfer
      - metrics/gates/transfer.json
      - .streetshift/code/transfer_sensitivity
    params:
      - transfer.tasks
      - transfer.sensitivities.methods
      - transfer.sensitivities.cities
      - transfer.sensitivities.coefficients
      - transfer.sensitivities.updates
      - transfer.options
      - transfer.seeds
      - transfer.network
      - transfer.training
      - compute.device
      - compute.precision
    outs:
      - data/predictions/transfer/sensitivity-${item.name}

  transfer_summary:
    cmd: streetshift transfer summary
    deps:
      - data/predictions/transfer
      - .streetshift/code/transfer_summary
    params:
      - studies.transfer
      - transfer.methods
      - transfer.partition.further
      - transfer.continuation.parents
      - transfer.sensitivities.run
      - transfer.bootstrap
    outs:
      - metrics/transfer:
          cache: false
    metrics:
      - metrics/transfer.json:
          cache: false

  lifelong_demo:
    foreach: ${generated.lifelong}
    do:
      cmd: streetshift lifelong demo
      deps:
        - .streetshift/code/lifelong_demo
      params:
        - photos.demo
      outs:
        - data/demo/lifelong

  lifelong_rate:
    foreach: ${studies.lifelong}
    do:
      cmd: streetshift lifelong rate
      deps:
        - ${photos.source}
        - .streetshift/code/lifelong_rate
      params:
        - photos.source
        - photos.columns
        - photos.ranges
        - photos.outcomes
        - photos.bounds
        - photos.indicator
        - photos.ratings
      outs:
        - data/prepared/ratings
        - metrics/photos/ratings.json:
            cache: false

  lifelong_prepare:
    foreach: ${studies.lifelong}
    do:
      cmd: streetshift lifelong prepare
      deps:
        - ${photos.source}
        - data/prepared/ratings
        - .streetshift/code/lifelong_prepare
      params:
        - photos.bounds
        - photos.ratings
        - photos.split
        - photos.minimums
        - photos.caps
      outs:
        - data/prepared/lifelong
        - metrics/photos/split.json:
            cache: false

  lifelong_gate:
    foreach: ${studies.lifelong}
    do:
      cmd: streetshift lifelong gate
      deps:
        - ${photos.source}
        - data/prepared/ratings
        - data/prepared/lifelong
        - expectations/partition_counts.json
        - expectations/missing_targets.json
        - expectations/split_leakage.json
        - expectations/photos.json
        - expectations/photo_accounts.json
        - expectations/photo_leakage.json
        - expectations/city_overlap.json
        - .streetshift/code/lifelong_gate
      params:
        - photos.bounds
        - photos.split.method
        - photos.split.buffer_m
        - photos.split.rate_first
        - photos.ratings
        - photos.minimums
        - photos.caps
        - photos.exact_counts
      outs:
        - metrics/gates/lifelong.json:
            cache: false

  # The tokens themselves stay in a cache outside DVC, and are rebuilt on demand.
  lifelong_embed:
    foreach: ${studies.lifelong}
    do:
      cmd: streetshift lifelong embed
      deps:
        - data/prepared/lifelong
        - metrics/gates/lifelong.json
        - .streetshift/code/lifelong_embed
      params:
        - lifelong.backbone
        - lifelong.methods
        - lifelong.method
        - lifelong.training
        - compute.device
        - compute.precision
      outs:
        - data/tokens/lifelong.json
        # Links to the files of backbones in folders, so that new weights there rerun this stage.
        # Without `persist`, DVC's run cache would put copies of the old weights in their place.
        - .streetshift/backbones:
            cache: false
            persist: true

  lifelong_fit:
    matrix:
      study: ${studies.lifelong}
      method: ${lifelong.methods}
    cmd: streetshift lifelong fit ${item.method}
    deps:
      - data/prepared/lifelong
      - metrics/gates/lifelong.json
      - data/tokens/lifelong.json
      - .streetshift/backbones/${item.method}
      - .streetshift/code/lifelong_fit-${item.method}
    params:
      - lifelong.seeds
      - lifelong.backbone
      - lifelong.stream
      - lifelong.training
      - lifelong.method.${item.method}
      - compute.device
      - compute.precision
    outs:
      - data/predictions/lifelong/fits/${item.method}.parquet
      - models/lifelong/methods/${item.method}

  lifelong_experiment:
    matrix:
      study: ${studies.lifelong}
      name: ${lifelong.experiments}
    cmd: streetshift lifelong experiment ${item.name}
    deps:
      - data/prepared/lifelong
      - metrics/gates/lifelong.json
      - data/tokens/lifelong.json
      - .streetshift/code/lifelong_experiment
    params:
      - lifelong.backbone
      - lifelong.stream.order
      - lifelong.training
      - lifelong.method.hvsp_ll
      - lifelong.experiment.${item.name}
      - compute.device
      - compute.precision
    outs:
      - data/predictions/lifelong/fits/${item.name}.parquet

  lifelong_folds:
    matrix:
      study: ${studies.lifelong}
      run: ${lifelong.folds.run}
    cmd: streetshift lifelong folds
    deps:
      - data/prepared/lifelong
      - metrics/gates/lifelong.json
      - data/tokens/lifelong.json
      - .streetshift/code/lifelong_folds
    params:
      - lifelong.backbone
      - lifelong.training
      - lifelong.method.probe
      - lifelong.method.analytic
      - lifelong.folds
      - compute.device
      - compute.precision
    outs:
      - metrics/lifelong/folds.csv:
          cache: false

  lifelong_score:
    foreach: ${studies.lifelong}
    do:
      cmd: streetshift lifelong score
      deps:
        - data/prepared/lifelong
        - data/predictions/lifelong/fits
        - models/lifelong/methods
        - .streetshift/code/lifelong_score
      params:
        - lifelong.methods
        - lifelong.experiments
      outs:
        - data/predictions/lifelong/headline.json
        - metrics/lifelong/validation.json:
            cache: false
        - metrics/lifelong/experiments:
            cache: false
        - metrics/lifelong/sizes.csv:
            cache: false
        - metrics/lifelong/votes.csv:
            cache: false
        - metrics/lifelong/matrix.csv:
            cache: false
        - metrics/lifelong/held_out.csv:
            cache: false
        - metrics/lifelong/dimensions.csv:
            cache: false
        - metrics/lifelong/deciles.csv:
            cache: false
      plots:
        - metrics/lifelong/methods.csv:
            cache: false
            template: bar_horizontal
            x: spearman
            y: method
        - metrics/lifelong/cities.csv:
            cache: false
            template: scatter
            x: spearman
            y: method

  # The pictures show the photos, so they go to the DVC cache and not to git.
  lifelong_explain:
    foreach: ${studies.lifelong}
    do:
      cmd: streetshift lifelong explain
      deps:
        - data/prepared/lifelong
        - models/lifelong/methods
        - .streetshift/code/lifelong_explain
      params:
        - lifelong.methods
        - lifelong.explain
        - compute.device
        - compute.precision
      outs:
        - metrics/lifelong/explanations

  lifelong_summary:
    cmd: streetshift lifelong summary
    deps:
      - data/predictions/lifelong
      - .streetshift/code/lifelong_summary
    params:
      - studies.lifelong
    metrics:
      - metrics/lifelong.json:
          cache: false

  lifelong_select:
    foreach: ${studies.lifelong}
    do:
      cmd: streetshift lifelong select
      deps:
        - data/prepared/lifelong
        - data/predictions/lifelong/fits
        - metrics/lifelong/validation.json
        - metrics/photos/ratings.json
        - models/lifelong/methods
        - .streetshift/code/lifelong_select
      params:
        - photos
        - compute.device
        - compute.precision
      outs:
        - models/lifelong/best
        - metrics/lifelong/trust.csv:
            cache: false
      metrics:
        - metrics/lifelong/trust.json:
            cache: false

  income_demo:
    foreach: ${generated.income}
    do:
      cmd: streetshift income demo
      deps:
        - .streetshift/code/income_demo
      params:
        - income.demo
      outs:
        - data/demo/income

  income_join:
    foreach: ${studies.income}
    do:
      cmd: streetshift income join
      deps:
        - ${income.source.path}
        - .streetshift/code/income_join
      params:
        - income.source
        - income.areas
        - income.outcomes
        - income.features.columns
        - income.demo
      outs:
        - data/prepared/income/joined
        - metrics/income/sources.json:
            cache: false

  income_prepare:
    foreach: ${studies.income}
    do:
      cmd: streetshift income prepare
      deps:
        - data/prepared/income/joined
        - .streetshift/code/income_prepare
      params:
        - income.outcomes
        - income.windows
        - income.scale
        - income.features.counts
        - income.partition
      outs:
        - data/prepared/income/splits
        - metrics/income/fates.csv:
            cache: false

  income_gate:
    foreach: ${studies.income}
    do:
      cmd: streetshift income gate
      deps:
        - data/prepared/income/joined
        - data/prepared/income/splits
        - expectations/forbidden_features.json
        - expectations/image_tracts.json
        - expectations/linear_probe.json
        - expectations/determining_features.json
        - expectations/missing_targets.json
        - expectations/partition_counts.json
        - expectations/preprocessing.json
        - expectations/split_leakage.json
        - expectations/tract_observations.json
        - .streetshift/code/income_gate
      params:
        - income.partition
        - income.exact_counts
      outs:
        - metrics/gates/income.json:
            cache: false

  income_fit:
    foreach: ${studies.income}
    do:
      cmd: streetshift income fit
      deps:
        - data/prepared/income/splits
        - metrics/gates/income.json
        - .streetshift/code/income_fit
      params:
        - income.models
      outs:
        - data/predictions/income/directions.json
        - data/predictions/income/tracts.parquet
        - metrics/income/selection.csv:
            cache: false

  income_score:
    foreach: ${studies.income}
    do:
      cmd: streetshift income score
      deps:
        - data/predictions/income/directions.json
        - data/predictions/income/tracts.parquet
        - .streetshift/code/income_score
      params:
        - income.bootstrap
      outs:
        - metrics/income/scores.csv:
            cache: false
      plots:
        - metrics/income/scatter:
            cache: false
            template: scatter
            x: observed
            y: predicted

  income_maps:
    foreach: ${studies.income}
    do:
      cmd: streetshift income maps
      deps:
        - data/prepared/income/joined
        - data/predictions/income/directions.json
        - data/predictions/income/tracts.parquet
        - .streetshift/code/income_maps
      params:
        - income.unit
      outs:
        - metrics/income/tracts.gpkg
      plots:
        - metrics/income/maps

  income_coverage:
    foreach: ${studies.income}
    do:
      cmd: streetshift income coverage
      deps:
        - data/prepared/income/joined
        - .streetshift/code/income_coverage
      params:
        - income.windows
        - income.partition.images_per_tract
        - income.coverage
      outs:
        - metrics/income/coverage.json:
            cache: false

  income_summary:
    cmd: streetshift income summary
    deps:
      - data/predictions/income
      - .streetshift/code/income_summary
    params:
      - studies.income
      - income.bootstrap
    metrics:
      - metrics/income.json:
          cache: false

  # A gate's receipt holds the hash of the prepared data, and so stands for the manifests behind the maps.
  # The report may show photos, so it goes to the DVC cache and not to git.
  report:
    cmd: streetshift report
    deps:
      - expectations
      - metrics/gates
      - metrics/transfer
      - metrics/transfer.json
      - metrics/photos
      - metrics/lifelong
      - metrics/lifelong.json
      - metrics/income
      - metrics/income.json
      - .streetshift/code/report_write
    params:
      - studies
      - compute.device
      - compute.precision
      - own_methods
      - transfer
      - photos
      - lifelong
      - income
    outs:
      - metrics/report.html

plots:
  - metrics/transfer/methods.csv:
      template: intervals
      title: Transfer methods, with 95% intervals over cities
      x: mean
      y: method
      x_label: mean over target cities
  - metrics/transfer/label_budgets.csv:
      template: label_budgets
      title: Continuation with local labels, less its zero-label control
      x: budget
      y: mean
      x_label: local labels
      y_label: paired difference
  - metrics/transfer/confusion.csv:
      template: confusion_counts
      title: Confusion over all target cities
      x: predicted
      y: actual
