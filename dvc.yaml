# Each stage declares the settings and code that it can use; streetshift's tests check both lists.
stages:
  # Catches a misspelt key that no other stage declares.
  check_settings:
    cmd: streetshift check
    params:
      - params.yaml:

  transfer_demo:
    foreach: ${generated.transfer}
    do:
      cmd: streetshift transfer demo
      deps:
        - ${code}/errors.py
        - ${code}/runtime/files.py
        - ${code}/runtime/progress.py
        - ${code}/settings/base.py
        - ${code}/settings/columns.py
        - ${code}/settings/training.py
        - ${code}/settings/transfer.py
        - ${code}/sources/demo/descriptors.py
        - ${code}/sources/demo/streetscapes.py
        - ${code}/sources/synthetic.py
        - ${code}/sources/vocabulary.py
        - ${code}/transfer/stages/demo.py
      params: [transfer.demo]
      outs: [data/demo/transfer]

  transfer_prepare:
    foreach: ${studies.transfer}
    do:
      cmd: streetshift transfer prepare
      deps:
        - ${transfer.source.path}
        - ${transfer.source.crosswalk}
        - ${code}/errors.py
        - ${code}/features
        - ${code}/runtime/files.py
        - ${code}/runtime/hashing.py
        - ${code}/runtime/progress.py
        - ${code}/settings/base.py
        - ${code}/settings/columns.py
        - ${code}/settings/training.py
        - ${code}/settings/transfer.py
        - ${code}/sources/assembly.py
        - ${code}/sources/city_names.py
        - ${code}/sources/delimited.py
        - ${code}/sources/descriptors.py
        - ${code}/sources/ids.py
        - ${code}/sources/limits.py
        - ${code}/sources/locations.py
        - ${code}/sources/names.py
        - ${code}/sources/plain.py
        - ${code}/sources/roles.py
        - ${code}/sources/streetscapes.py
        - ${code}/sources/synthetic.py
        - ${code}/sources/table_formats.py
        - ${code}/sources/tables.py
        - ${code}/sources/vocabulary.py
        - ${code}/sources/workbooks.py
        - ${code}/spatial/partition.py
        - ${code}/spatial/sphere.py
        - ${code}/transfer/dataset.py
        - ${code}/transfer/layout.py
        - ${code}/transfer/preparation
        - ${code}/transfer/stages/prepare.py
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
        - expectations/fixed_held_out_ids.json
        - ${code}/errors.py
        - ${code}/gates
        - ${code}/runtime/files.py
        - ${code}/runtime/hashing.py
        - ${code}/runtime/progress.py
        - ${code}/settings/base.py
        - ${code}/settings/columns.py
        - ${code}/settings/training.py
        - ${code}/settings/transfer.py
        - ${code}/sources/assembly.py
        - ${code}/sources/city_names.py
        - ${code}/sources/delimited.py
        - ${code}/sources/descriptors.py
        - ${code}/sources/ids.py
        - ${code}/sources/limits.py
        - ${code}/sources/locations.py
        - ${code}/sources/names.py
        - ${code}/sources/plain.py
        - ${code}/sources/roles.py
        - ${code}/sources/streetscapes.py
        - ${code}/sources/synthetic.py
        - ${code}/sources/table_formats.py
        - ${code}/sources/tables.py
        - ${code}/sources/vocabulary.py
        - ${code}/sources/workbooks.py
        - ${code}/spatial/sphere.py
        - ${code}/transfer/dataset.py
        - ${code}/transfer/facts.py
        - ${code}/transfer/layout.py
        - ${code}/transfer/preparation/corpus.py
        - ${code}/transfer/preparation/typology.py
        - ${code}/transfer/stages/gate.py
      params:
        - transfer.source.path
        - transfer.source.columns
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
      - ${code}/errors.py
      - ${code}/evaluation/scores.py
      - ${code}/features
      - ${code}/gates/receipt.py
      - ${code}/runtime/arithmetic.py
      - ${code}/runtime/cluster.py
      - ${code}/runtime/demands.py
      - ${code}/runtime/device.py
      - ${code}/runtime/environment.py
      - ${code}/runtime/files.py
      - ${code}/runtime/hashing.py
      - ${code}/runtime/imports.py
      - ${code}/runtime/jobs.py
      - ${code}/runtime/progress.py
      - ${code}/runtime/shards.py
      - ${code}/runtime/store.py
      - ${code}/runtime/worker.py
      - ${code}/settings/base.py
      - ${code}/settings/columns.py
      - ${code}/settings/compute.py
      - ${code}/settings/training.py
      - ${code}/settings/transfer.py
      - ${code}/sources/synthetic.py
      - ${code}/spatial/partition.py
      - ${code}/spatial/sphere.py
      - ${code}/transfer/benchmark.py
      - ${code}/transfer/classical
      - ${code}/transfer/dataset.py
      - ${code}/transfer/fitting.py
      - ${code}/transfer/layout.py
      - ${code}/transfer/method.py
      - ${code}/transfer/methods/${item.method}.py
      - ${code}/transfer/methods/__init__.py
      - ${code}/transfer/model.py
      - ${code}/transfer/neural
      - ${code}/transfer/plan.py
      - ${code}/transfer/predictions.py
      - ${code}/transfer/runner.py
      - ${code}/transfer/stages/fit.py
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
        - ${code}/errors.py
        - ${code}/evaluation/applicability.py
        - ${code}/evaluation/bootstrap.py
        - ${code}/evaluation/intervals.py
        - ${code}/evaluation/scores.py
        - ${code}/features
        - ${code}/gates/receipt.py
        - ${code}/runtime/cards.py
        - ${code}/runtime/files.py
        - ${code}/runtime/hashing.py
        - ${code}/runtime/store.py
        - ${code}/settings/base.py
        - ${code}/settings/columns.py
        - ${code}/settings/compute.py
        - ${code}/settings/training.py
        - ${code}/settings/transfer.py
        - ${code}/sources/synthetic.py
        - ${code}/transfer/card.py
        - ${code}/transfer/dataset.py
        - ${code}/transfer/deployed.py
        - ${code}/transfer/layout.py
        - ${code}/transfer/method.py
        - ${code}/transfer/methods/__init__.py
        - ${code}/transfer/model.py
        - ${code}/transfer/predictions.py
        - ${code}/transfer/results/comparisons.py
        - ${code}/transfer/results/scoring.py
        - ${code}/transfer/stages/best.py
      params:
        - transfer.tasks
        - transfer.methods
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
      - ${code}/errors.py
      - ${code}/evaluation/scores.py
      - ${code}/features
      - ${code}/gates/receipt.py
      - ${code}/runtime/arithmetic.py
      - ${code}/runtime/cluster.py
      - ${code}/runtime/demands.py
      - ${code}/runtime/device.py
      - ${code}/runtime/environment.py
      - ${code}/runtime/files.py
      - ${code}/runtime/hashing.py
      - ${code}/runtime/imports.py
      - ${code}/runtime/jobs.py
      - ${code}/runtime/progress.py
      - ${code}/runtime/shards.py
      - ${code}/runtime/store.py
      - ${code}/runtime/worker.py
      - ${code}/settings/base.py
      - ${code}/settings/columns.py
      - ${code}/settings/compute.py
      - ${code}/settings/training.py
      - ${code}/settings/transfer.py
      - ${code}/sources/synthetic.py
      - ${code}/spatial/partition.py
      - ${code}/spatial/sphere.py
      - ${code}/transfer/benchmark.py
      - ${code}/transfer/classical
      - ${code}/transfer/dataset.py
      - ${code}/transfer/fitting.py
      - ${code}/transfer/layout.py
      - ${code}/transfer/method.py
      - ${code}/transfer/methods
      - ${code}/transfer/model.py
      - ${code}/transfer/neural
      - ${code}/transfer/plan.py
      - ${code}/transfer/predictions.py
      - ${code}/transfer/runner.py
      - ${code}/transfer/stages/spatial.py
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
      - ${code}/errors.py
      - ${code}/evaluation/scores.py
      - ${code}/features
      - ${code}/gates/receipt.py
      - ${code}/runtime/arithmetic.py
      - ${code}/runtime/cluster.py
      - ${code}/runtime/demands.py
      - ${code}/runtime/device.py
      - ${code}/runtime/environment.py
      - ${code}/runtime/files.py
      - ${code}/runtime/hashing.py
      - ${code}/runtime/imports.py
      - ${code}/runtime/jobs.py
      - ${code}/runtime/progress.py
      - ${code}/runtime/shards.py
      - ${code}/runtime/store.py
      - ${code}/runtime/worker.py
      - ${code}/settings/base.py
      - ${code}/settings/columns.py
      - ${code}/settings/compute.py
      - ${code}/settings/training.py
      - ${code}/settings/transfer.py
      - ${code}/sources/synthetic.py
      - ${code}/spatial/partition.py
      - ${code}/spatial/sphere.py
      - ${code}/transfer/benchmark.py
      - ${code}/transfer/classical
      - ${code}/transfer/continuation.py
      - ${code}/transfer/dataset.py
      - ${code}/transfer/fitting.py
      - ${code}/transfer/layout.py
      - ${code}/transfer/method.py
      - ${code}/transfer/methods/${item.parent}.py
      - ${code}/transfer/methods/__init__.py
      - ${code}/transfer/model.py
      - ${code}/transfer/neural
      - ${code}/transfer/plan.py
      - ${code}/transfer/predictions.py
      - ${code}/transfer/runner.py
      - ${code}/transfer/stages/continuation.py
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
      - ${code}/errors.py
      - ${code}/evaluation/scores.py
      - ${code}/features
      - ${code}/gates/receipt.py
      - ${code}/runtime/arithmetic.py
      - ${code}/runtime/cluster.py
      - ${code}/runtime/demands.py
      - ${code}/runtime/device.py
      - ${code}/runtime/environment.py
      - ${code}/runtime/files.py
      - ${code}/runtime/hashing.py
      - ${code}/runtime/imports.py
      - ${code}/runtime/jobs.py
      - ${code}/runtime/progress.py
      - ${code}/runtime/shards.py
      - ${code}/runtime/store.py
      - ${code}/runtime/worker.py
      - ${code}/settings/base.py
      - ${code}/settings/columns.py
      - ${code}/settings/compute.py
      - ${code}/settings/training.py
      - ${code}/settings/transfer.py
      - ${code}/sources/names.py
      - ${code}/sources/synthetic.py
      - ${code}/spatial/partition.py
      - ${code}/spatial/sphere.py
      - ${code}/transfer/benchmark.py
      - ${code}/transfer/classical
      - ${code}/transfer/dataset.py
      - ${code}/transfer/fitting.py
      - ${code}/transfer/layout.py
      - ${code}/transfer/method.py
      - ${code}/transfer/methods
      - ${code}/transfer/model.py
      - ${code}/transfer/neural
      - ${code}/transfer/plan.py
      - ${code}/transfer/predictions.py
      - ${code}/transfer/runner.py
      - ${code}/transfer/sensitivities.py
      - ${code}/transfer/stages/sensitivity.py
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
      - ${code}/errors.py
      - ${code}/evaluation/bootstrap.py
      - ${code}/evaluation/intervals.py
      - ${code}/evaluation/scores.py
      - ${code}/gates/receipt.py
      - ${code}/runtime/files.py
      - ${code}/runtime/hashing.py
      - ${code}/runtime/progress.py
      - ${code}/settings/base.py
      - ${code}/settings/columns.py
      - ${code}/settings/studies.py
      - ${code}/settings/training.py
      - ${code}/settings/transfer.py
      - ${code}/sources/synthetic.py
      - ${code}/transfer/dataset.py
      - ${code}/transfer/layout.py
      - ${code}/transfer/predictions.py
      - ${code}/transfer/results
      - ${code}/transfer/stages/summary.py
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
        - ${code}/errors.py
        - ${code}/lifelong/data/layout.py
        - ${code}/lifelong/stages/demo.py
        - ${code}/runtime/files.py
        - ${code}/runtime/hashing.py
        - ${code}/runtime/progress.py
        - ${code}/settings/base.py
        - ${code}/settings/columns.py
        - ${code}/settings/photos.py
        - ${code}/sources/demo/scenes.py
        - ${code}/sources/demo/scenes_survey.py
        - ${code}/sources/perception/dimensions.py
        - ${code}/sources/synthetic.py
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
        - ${code}/errors.py
        - ${code}/lifelong/data/bradley_terry.py
        - ${code}/lifelong/data/labels.py
        - ${code}/lifelong/data/layout.py
        - ${code}/lifelong/data/ratings.py
        - ${code}/lifelong/data/trueskill.py
        - ${code}/lifelong/stages/rate.py
        - ${code}/runtime/arithmetic.py
        - ${code}/runtime/cluster.py
        - ${code}/runtime/demands.py
        - ${code}/runtime/device.py
        - ${code}/runtime/environment.py
        - ${code}/runtime/files.py
        - ${code}/runtime/hashing.py
        - ${code}/runtime/imports.py
        - ${code}/runtime/jobs.py
        - ${code}/runtime/progress.py
        - ${code}/runtime/worker.py
        - ${code}/settings/base.py
        - ${code}/settings/columns.py
        - ${code}/settings/compute.py
        - ${code}/settings/photos.py
        - ${code}/sources/delimited.py
        - ${code}/sources/ids.py
        - ${code}/sources/limits.py
        - ${code}/sources/locations.py
        - ${code}/sources/names.py
        - ${code}/sources/perception/collection.py
        - ${code}/sources/perception/dimensions.py
        - ${code}/sources/perception/formats.py
        - ${code}/sources/perception/manifest.py
        - ${code}/sources/perception/photo_files.py
        - ${code}/sources/perception/place_pulse_1.py
        - ${code}/sources/perception/place_pulse_2.py
        - ${code}/sources/perception/settlements.py
        - ${code}/sources/perception/snapshot.py
        - ${code}/sources/perception/specs.py
        - ${code}/sources/perception/votes.py
        - ${code}/sources/synthetic.py
        - ${code}/sources/table_formats.py
        - ${code}/sources/tables.py
        - ${code}/sources/workbooks.py
        - ${code}/spatial/sphere.py
      params:
        - photos.source
        - photos.columns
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
        - ${code}/errors.py
        - ${code}/lifelong/data/inspection.py
        - ${code}/lifelong/data/layout.py
        - ${code}/lifelong/data/population.py
        - ${code}/lifelong/data/split.py
        - ${code}/lifelong/stages/prepare.py
        - ${code}/runtime/files.py
        - ${code}/runtime/hashing.py
        - ${code}/runtime/progress.py
        - ${code}/settings/base.py
        - ${code}/settings/columns.py
        - ${code}/settings/photos.py
        - ${code}/sources/perception/dimensions.py
        - ${code}/sources/photos.py
        - ${code}/sources/synthetic.py
        - ${code}/spatial/partition.py
        - ${code}/spatial/sphere.py
      params:
        - photos.bounds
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
        - ${code}/errors.py
        - ${code}/gates/facts.py
        - ${code}/gates/receipt.py
        - ${code}/gates/suites.py
        - ${code}/lifelong/data/facts.py
        - ${code}/lifelong/data/inspection.py
        - ${code}/lifelong/data/layout.py
        - ${code}/lifelong/stages/gate.py
        - ${code}/runtime/files.py
        - ${code}/runtime/hashing.py
        - ${code}/runtime/progress.py
        - ${code}/settings/base.py
        - ${code}/settings/columns.py
        - ${code}/settings/photos.py
        - ${code}/sources/ids.py
        - ${code}/sources/photos.py
        - ${code}/sources/synthetic.py
        - ${code}/spatial/sphere.py
      params:
        - photos.bounds
        - photos.split.method
        - photos.split.buffer_m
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
        - ${code}/errors.py
        - ${code}/gates/receipt.py
        - ${code}/lifelong/backbones
        - ${code}/lifelong/data/layout.py
        - ${code}/lifelong/dataset.py
        - ${code}/lifelong/embedding.py
        - ${code}/lifelong/examples.py
        - ${code}/lifelong/onednn.py
        - ${code}/lifelong/residence.py
        - ${code}/lifelong/stages/embed.py
        - ${code}/lifelong/token_file.py
        - ${code}/lifelong/tokens.py
        - ${code}/lifelong/views.py
        - ${code}/runtime/arithmetic.py
        - ${code}/runtime/cluster.py
        - ${code}/runtime/demands.py
        - ${code}/runtime/device.py
        - ${code}/runtime/environment.py
        - ${code}/runtime/files.py
        - ${code}/runtime/hashing.py
        - ${code}/runtime/imports.py
        - ${code}/runtime/jobs.py
        - ${code}/runtime/progress.py
        - ${code}/runtime/shards.py
        - ${code}/runtime/worker.py
        - ${code}/settings/base.py
        - ${code}/settings/compute.py
        - ${code}/settings/lifelong.py
        - ${code}/settings/studies.py
        - ${code}/sources/photos.py
      params:
        - lifelong.backbone
        - compute.device
        - compute.precision
      outs:
        - data/tokens/lifelong.json

  lifelong_fit:
    matrix:
      study: ${studies.lifelong}
      method: ${lifelong.methods}
    cmd: streetshift lifelong fit ${item.method}
    deps:
      - data/prepared/lifelong
      - metrics/gates/lifelong.json
      - data/tokens/lifelong.json
      - ${code}/errors.py
      - ${code}/evaluation/ranking.py
      - ${code}/gates/receipt.py
      - ${code}/lifelong/backbones
      - ${code}/lifelong/buffers.py
      - ${code}/lifelong/checkpoint.py
      - ${code}/lifelong/data/layout.py
      - ${code}/lifelong/dataset.py
      - ${code}/lifelong/embedding.py
      - ${code}/lifelong/examples.py
      - ${code}/lifelong/fitting.py
      - ${code}/lifelong/losses.py
      - ${code}/lifelong/methods
      - ${code}/lifelong/networks.py
      - ${code}/lifelong/onednn.py
      - ${code}/lifelong/patch_product.py
      - ${code}/lifelong/paths.py
      - ${code}/lifelong/pivoting.py
      - ${code}/lifelong/predictions.py
      - ${code}/lifelong/residence.py
      - ${code}/lifelong/resume.py
      - ${code}/lifelong/ridge.py
      - ${code}/lifelong/stages/fit.py
      - ${code}/lifelong/stream.py
      - ${code}/lifelong/token_file.py
      - ${code}/lifelong/tokens.py
      - ${code}/lifelong/views.py
      - ${code}/runtime/arithmetic.py
      - ${code}/runtime/cluster.py
      - ${code}/runtime/demands.py
      - ${code}/runtime/device.py
      - ${code}/runtime/environment.py
      - ${code}/runtime/files.py
      - ${code}/runtime/hashing.py
      - ${code}/runtime/imports.py
      - ${code}/runtime/jobs.py
      - ${code}/runtime/progress.py
      - ${code}/runtime/shards.py
      - ${code}/runtime/store.py
      - ${code}/runtime/worker.py
      - ${code}/settings/base.py
      - ${code}/settings/compute.py
      - ${code}/settings/lifelong.py
      - ${code}/settings/studies.py
      - ${code}/sources/photos.py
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
      - ${code}/errors.py
      - ${code}/evaluation/ranking.py
      - ${code}/gates/receipt.py
      - ${code}/lifelong/backbones
      - ${code}/lifelong/buffers.py
      - ${code}/lifelong/checkpoint.py
      - ${code}/lifelong/data/layout.py
      - ${code}/lifelong/dataset.py
      - ${code}/lifelong/embedding.py
      - ${code}/lifelong/examples.py
      - ${code}/lifelong/experiments.py
      - ${code}/lifelong/fitting.py
      - ${code}/lifelong/losses.py
      - ${code}/lifelong/methods
      - ${code}/lifelong/networks.py
      - ${code}/lifelong/onednn.py
      - ${code}/lifelong/patch_product.py
      - ${code}/lifelong/paths.py
      - ${code}/lifelong/pivoting.py
      - ${code}/lifelong/predictions.py
      - ${code}/lifelong/residence.py
      - ${code}/lifelong/resume.py
      - ${code}/lifelong/ridge.py
      - ${code}/lifelong/stages/experiment.py
      - ${code}/lifelong/stream.py
      - ${code}/lifelong/token_file.py
      - ${code}/lifelong/tokens.py
      - ${code}/lifelong/views.py
      - ${code}/runtime/arithmetic.py
      - ${code}/runtime/cluster.py
      - ${code}/runtime/demands.py
      - ${code}/runtime/device.py
      - ${code}/runtime/environment.py
      - ${code}/runtime/files.py
      - ${code}/runtime/hashing.py
      - ${code}/runtime/imports.py
      - ${code}/runtime/jobs.py
      - ${code}/runtime/progress.py
      - ${code}/runtime/shards.py
      - ${code}/runtime/store.py
      - ${code}/runtime/worker.py
      - ${code}/settings/base.py
      - ${code}/settings/compute.py
      - ${code}/settings/lifelong.py
      - ${code}/settings/studies.py
      - ${code}/sources/photos.py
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
      - ${code}/errors.py
      - ${code}/evaluation/bootstrap.py
      - ${code}/evaluation/ranking.py
      - ${code}/gates/receipt.py
      - ${code}/lifelong/backbones
      - ${code}/lifelong/buffers.py
      - ${code}/lifelong/data/layout.py
      - ${code}/lifelong/dataset.py
      - ${code}/lifelong/embedding.py
      - ${code}/lifelong/examples.py
      - ${code}/lifelong/folds.py
      - ${code}/lifelong/losses.py
      - ${code}/lifelong/methods
      - ${code}/lifelong/networks.py
      - ${code}/lifelong/onednn.py
      - ${code}/lifelong/patch_product.py
      - ${code}/lifelong/paths.py
      - ${code}/lifelong/pivoting.py
      - ${code}/lifelong/residence.py
      - ${code}/lifelong/ridge.py
      - ${code}/lifelong/stages/folds.py
      - ${code}/lifelong/token_file.py
      - ${code}/lifelong/tokens.py
      - ${code}/lifelong/views.py
      - ${code}/runtime/arithmetic.py
      - ${code}/runtime/cluster.py
      - ${code}/runtime/demands.py
      - ${code}/runtime/device.py
      - ${code}/runtime/environment.py
      - ${code}/runtime/files.py
      - ${code}/runtime/hashing.py
      - ${code}/runtime/imports.py
      - ${code}/runtime/jobs.py
      - ${code}/runtime/progress.py
      - ${code}/runtime/worker.py
      - ${code}/settings/base.py
      - ${code}/settings/compute.py
      - ${code}/settings/lifelong.py
      - ${code}/settings/studies.py
      - ${code}/sources/photos.py
      - ${code}/sources/synthetic.py
      - ${code}/spatial/blocks.py
      - ${code}/spatial/sphere.py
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
        - ${code}/errors.py
        - ${code}/evaluation/equity.py
        - ${code}/evaluation/ranking.py
        - ${code}/lifelong/data/layout.py
        - ${code}/lifelong/dataset.py
        - ${code}/lifelong/paths.py
        - ${code}/lifelong/predictions.py
        - ${code}/lifelong/scoring.py
        - ${code}/lifelong/stages/score.py
        - ${code}/lifelong/tables.py
        - ${code}/runtime/files.py
        - ${code}/runtime/hashing.py
        - ${code}/settings/base.py
        - ${code}/settings/lifelong.py
        - ${code}/settings/studies.py
        - ${code}/sources/synthetic.py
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
        - ${code}/errors.py
        - ${code}/evaluation/ranking.py
        - ${code}/lifelong/backbones
        - ${code}/lifelong/buffers.py
        - ${code}/lifelong/checkpoint.py
        - ${code}/lifelong/data/layout.py
        - ${code}/lifelong/dataset.py
        - ${code}/lifelong/embedding.py
        - ${code}/lifelong/examples.py
        - ${code}/lifelong/explanation.py
        - ${code}/lifelong/figures.py
        - ${code}/lifelong/losses.py
        - ${code}/lifelong/methods
        - ${code}/lifelong/networks.py
        - ${code}/lifelong/onednn.py
        - ${code}/lifelong/patch_product.py
        - ${code}/lifelong/paths.py
        - ${code}/lifelong/pivoting.py
        - ${code}/lifelong/residence.py
        - ${code}/lifelong/ridge.py
        - ${code}/lifelong/stages/explain.py
        - ${code}/lifelong/token_file.py
        - ${code}/lifelong/tokens.py
        - ${code}/lifelong/views.py
        - ${code}/runtime/arithmetic.py
        - ${code}/runtime/cluster.py
        - ${code}/runtime/demands.py
        - ${code}/runtime/device.py
        - ${code}/runtime/environment.py
        - ${code}/runtime/files.py
        - ${code}/runtime/hashing.py
        - ${code}/runtime/imports.py
        - ${code}/runtime/jobs.py
        - ${code}/runtime/progress.py
        - ${code}/runtime/store.py
        - ${code}/runtime/worker.py
        - ${code}/settings/base.py
        - ${code}/settings/compute.py
        - ${code}/settings/lifelong.py
        - ${code}/settings/studies.py
        - ${code}/sources/photos.py
        - ${code}/sources/synthetic.py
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
      - ${code}/errors.py
      - ${code}/lifelong/paths.py
      - ${code}/lifelong/stages/summary.py
      - ${code}/runtime/files.py
      - ${code}/settings/base.py
      - ${code}/settings/studies.py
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
        - ${code}/errors.py
        - ${code}/evaluation/applicability.py
        - ${code}/evaluation/intervals.py
        - ${code}/evaluation/ranking.py
        - ${code}/lifelong/backbones
        - ${code}/lifelong/buffers.py
        - ${code}/lifelong/card.py
        - ${code}/lifelong/checkpoint.py
        - ${code}/lifelong/data/layout.py
        - ${code}/lifelong/dataset.py
        - ${code}/lifelong/deployed.py
        - ${code}/lifelong/embedding.py
        - ${code}/lifelong/examples.py
        - ${code}/lifelong/losses.py
        - ${code}/lifelong/methods
        - ${code}/lifelong/networks.py
        - ${code}/lifelong/onednn.py
        - ${code}/lifelong/patch_product.py
        - ${code}/lifelong/paths.py
        - ${code}/lifelong/pivoting.py
        - ${code}/lifelong/predictions.py
        - ${code}/lifelong/residence.py
        - ${code}/lifelong/resume.py
        - ${code}/lifelong/ridge.py
        - ${code}/lifelong/stages/select.py
        - ${code}/lifelong/stream.py
        - ${code}/lifelong/token_file.py
        - ${code}/lifelong/tokens.py
        - ${code}/lifelong/trust.py
        - ${code}/lifelong/views.py
        - ${code}/runtime/arithmetic.py
        - ${code}/runtime/cards.py
        - ${code}/runtime/cluster.py
        - ${code}/runtime/demands.py
        - ${code}/runtime/device.py
        - ${code}/runtime/environment.py
        - ${code}/runtime/files.py
        - ${code}/runtime/hashing.py
        - ${code}/runtime/imports.py
        - ${code}/runtime/jobs.py
        - ${code}/runtime/progress.py
        - ${code}/runtime/store.py
        - ${code}/runtime/worker.py
        - ${code}/settings/base.py
        - ${code}/settings/columns.py
        - ${code}/settings/compute.py
        - ${code}/settings/lifelong.py
        - ${code}/settings/photos.py
        - ${code}/settings/studies.py
        - ${code}/sources/photos.py
        - ${code}/sources/synthetic.py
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
        - ${code}/errors.py
        - ${code}/income/stages/demo.py
        - ${code}/runtime/files.py
        - ${code}/settings/base.py
        - ${code}/settings/columns.py
        - ${code}/settings/income.py
        - ${code}/sources/demo/census.py
        - ${code}/sources/demo/census_images.py
        - ${code}/sources/demo/descriptors.py
        - ${code}/sources/polygons_output.py
        - ${code}/sources/synthetic.py
        - ${code}/sources/vocabulary.py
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
        - ${code}/errors.py
        - ${code}/income/joined.py
        - ${code}/income/joining.py
        - ${code}/income/outputs.py
        - ${code}/income/stages/join.py
        - ${code}/income/tracts.py
        - ${code}/runtime/files.py
        - ${code}/runtime/hashing.py
        - ${code}/runtime/progress.py
        - ${code}/settings/base.py
        - ${code}/settings/columns.py
        - ${code}/settings/income.py
        - ${code}/sources/assembly.py
        - ${code}/sources/city_names.py
        - ${code}/sources/delimited.py
        - ${code}/sources/demo/census_images.py
        - ${code}/sources/demo/descriptors.py
        - ${code}/sources/descriptors.py
        - ${code}/sources/ibge.py
        - ${code}/sources/ids.py
        - ${code}/sources/limits.py
        - ${code}/sources/locations.py
        - ${code}/sources/names.py
        - ${code}/sources/plain.py
        - ${code}/sources/polygons.py
        - ${code}/sources/polygons_archive.py
        - ${code}/sources/roles.py
        - ${code}/sources/streetscapes.py
        - ${code}/sources/synthetic.py
        - ${code}/sources/table_formats.py
        - ${code}/sources/tables.py
        - ${code}/sources/vocabulary.py
        - ${code}/sources/workbooks.py
        - ${code}/spatial/areas.py
        - ${code}/spatial/sphere.py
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
        - ${code}/errors.py
        - ${code}/features
        - ${code}/income/joined.py
        - ${code}/income/outputs.py
        - ${code}/income/partitioning.py
        - ${code}/income/splits.py
        - ${code}/income/stages/prepare.py
        - ${code}/income/windows.py
        - ${code}/runtime/files.py
        - ${code}/runtime/progress.py
        - ${code}/settings/base.py
        - ${code}/settings/columns.py
        - ${code}/settings/income.py
        - ${code}/sources/names.py
        - ${code}/sources/synthetic.py
        - ${code}/spatial/partition.py
        - ${code}/spatial/sphere.py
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
        - expectations/missing_targets.json
        - expectations/partition_counts.json
        - expectations/preprocessing.json
        - expectations/split_leakage.json
        - expectations/tract_observations.json
        - ${code}/errors.py
        - ${code}/features
        - ${code}/gates/facts.py
        - ${code}/gates/features.py
        - ${code}/gates/receipt.py
        - ${code}/gates/suites.py
        - ${code}/income/facts.py
        - ${code}/income/joined.py
        - ${code}/income/splits.py
        - ${code}/income/stages/gate.py
        - ${code}/runtime/files.py
        - ${code}/runtime/hashing.py
        - ${code}/settings/base.py
        - ${code}/settings/columns.py
        - ${code}/settings/income.py
        - ${code}/sources/delimited.py
        - ${code}/sources/ibge.py
        - ${code}/sources/ids.py
        - ${code}/sources/limits.py
        - ${code}/sources/locations.py
        - ${code}/sources/names.py
        - ${code}/sources/polygons_archive.py
        - ${code}/sources/roles.py
        - ${code}/sources/synthetic.py
        - ${code}/sources/table_formats.py
        - ${code}/sources/tables.py
        - ${code}/sources/vocabulary.py
        - ${code}/sources/workbooks.py
        - ${code}/spatial/sphere.py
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
        - ${code}/errors.py
        - ${code}/evaluation/scores.py
        - ${code}/features
        - ${code}/gates/receipt.py
        - ${code}/income/fitting.py
        - ${code}/income/models.py
        - ${code}/income/outputs.py
        - ${code}/income/predictions.py
        - ${code}/income/splits.py
        - ${code}/income/stages/fit.py
        - ${code}/runtime/arithmetic.py
        - ${code}/runtime/cluster.py
        - ${code}/runtime/demands.py
        - ${code}/runtime/device.py
        - ${code}/runtime/environment.py
        - ${code}/runtime/files.py
        - ${code}/runtime/hashing.py
        - ${code}/runtime/imports.py
        - ${code}/runtime/jobs.py
        - ${code}/runtime/progress.py
        - ${code}/runtime/worker.py
        - ${code}/settings/base.py
        - ${code}/settings/columns.py
        - ${code}/settings/compute.py
        - ${code}/settings/income.py
        - ${code}/sources/synthetic.py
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
        - ${code}/errors.py
        - ${code}/evaluation/bootstrap.py
        - ${code}/income/outputs.py
        - ${code}/income/predictions.py
        - ${code}/income/scoring.py
        - ${code}/income/stages/score.py
        - ${code}/runtime/files.py
        - ${code}/settings/base.py
        - ${code}/settings/columns.py
        - ${code}/settings/income.py
        - ${code}/sources/synthetic.py
        - ${code}/spatial/blocks.py
        - ${code}/spatial/sphere.py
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
        - ${code}/errors.py
        - ${code}/income/joined.py
        - ${code}/income/outputs.py
        - ${code}/income/predictions.py
        - ${code}/income/stages/maps.py
        - ${code}/runtime/files.py
        - ${code}/settings/base.py
        - ${code}/settings/columns.py
        - ${code}/settings/income.py
        - ${code}/sources/polygons_output.py
        - ${code}/sources/synthetic.py
        - ${code}/spatial/tract_maps.py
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
        - ${code}/errors.py
        - ${code}/income/coverage.py
        - ${code}/income/joined.py
        - ${code}/income/outputs.py
        - ${code}/income/stages/coverage.py
        - ${code}/income/windows.py
        - ${code}/runtime/files.py
        - ${code}/settings/base.py
        - ${code}/settings/columns.py
        - ${code}/settings/income.py
        - ${code}/sources/synthetic.py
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
      - ${code}/errors.py
      - ${code}/evaluation/bootstrap.py
      - ${code}/income/predictions.py
      - ${code}/income/scoring.py
      - ${code}/income/stages/summary.py
      - ${code}/runtime/files.py
      - ${code}/settings/base.py
      - ${code}/settings/columns.py
      - ${code}/settings/income.py
      - ${code}/settings/studies.py
      - ${code}/sources/synthetic.py
      - ${code}/spatial/blocks.py
      - ${code}/spatial/sphere.py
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
      - ${code}/__init__.py
      - ${code}/errors.py
      - ${code}/evaluation/bootstrap.py
      - ${code}/evaluation/intervals.py
      - ${code}/evaluation/scores.py
      - ${code}/gates/receipt.py
      - ${code}/report/chapters
      - ${code}/report/charts.py
      - ${code}/report/compose.py
      - ${code}/report/document.py
      - ${code}/report/drawing.py
      - ${code}/report/evidence.py
      - ${code}/report/files.py
      - ${code}/report/findings
      - ${code}/report/glossary.py
      - ${code}/report/page.py
      - ${code}/report/partitions.py
      - ${code}/report/results.py
      - ${code}/report/stages
      - ${code}/report/tasks.py
      - ${code}/report/templates
      - ${code}/report/terminal.py
      - ${code}/report/wording.py
      - ${code}/runtime/files.py
      - ${code}/runtime/hashing.py
      - ${code}/runtime/progress.py
      - ${code}/settings/base.py
      - ${code}/settings/columns.py
      - ${code}/settings/compute.py
      - ${code}/settings/income.py
      - ${code}/settings/lifelong.py
      - ${code}/settings/photos.py
      - ${code}/settings/studies.py
      - ${code}/settings/training.py
      - ${code}/settings/transfer.py
      - ${code}/sources/credits.py
      - ${code}/sources/synthetic.py
      - ${code}/spatial/partition.py
      - ${code}/spatial/sphere.py
      - ${code}/spatial/tract_maps.py
    params:
      - studies
      - compute.device
      - compute.precision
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
