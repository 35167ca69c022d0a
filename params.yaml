# What stands for the code in dvc.yaml: the source itself, or fingerprints of the installed package.
code: src/streetshift

# [main] runs a study; [] switches it off.
studies:
  transfer: [main]
  lifelong: [main]
  income: [main]

# The studies that run on generated (synthetic) data.
generated:
  transfer: [main]
  lifelong: [main]
  income: [main]

compute:
  device: auto  # auto, cpu, cuda or cuda:N
  precision: auto  # auto (bfloat16 where the hardware has it), float32 or bfloat16
  workers: 0  # fits at a time; 0 is one a core. Results do not depend on it.
  cluster: null  # a Dask scheduler's address, such as tcp://head:8786; see docs/compute.md

# Your own methods, each a file in methods/, such as {shrunk: methods/shrunk.py}; see docs/own-methods.md.
own_methods:
  transfer: {}
  lifelong: {}

transfer:
  demo: {rows: 20000, cities: 7, missing_share: 0.002, format: csv, seed: 7}
  source:
    path: data/demo/transfer
    # The table's own names for the standard columns; null finds the usual spellings.
    columns: {image_id: null, city: null, lat: null, lon: null, sequence_id: null, year: null}
    # The values that a column can hold, such as {green_view: [0, 1], "*": [0, null]}; others are missing.
    ranges: {}
    crosswalk: data/typology_crosswalk.csv
  cities:
    source: []  # empty: the source_count best-covered cities
    target: []  # empty: all the others
    source_count: 3
  features:
    columns: all  # or a list
    counts: all  # the columns that get log1p
    context: [lat, Building, Road, Sidewalk, Sky]  # for the conditional adapter
    vegetation: [Vegetation, Terrain]
  tasks:
    typology: {column: typology, kind: classification, without_vegetation: false}
    green_view: {column: green_view, kind: regression, without_vegetation: true}
  composite:
    positive: [Beautiful, Lively, Safe, Wealthy]
    reversed: [Boring, Depressing]
  partition:
    held_out_share: 0.3
    column_m: 1000
    seed: 42
    # Rows a city. A city below a minimum is left out, with the reason.
    caps: {source_train: 2000, source_val: 1000, target_adapt: 2000, target_test: 5000}
    minimums: {source_train: 50, source_val: 30, target_adapt: 50, target_test: 30}
    settings:
      primary: {side: east, buffer_m: 100}
      opposite_side: {side: west, buffer_m: 100}
      orthogonal_axis: {side: north, buffer_m: 100}
      buffer_50: {side: east, buffer_m: 50}
      buffer_200: {side: east, buffer_m: 200}
    further: []  # the settings to run besides primary
  exact_counts: {}  # for the gate, such as {source_train: 14000, Lima/target_test: 5000}
  methods: [constant, direct, dann, ensemble]  # any of the names under options
  options:
    constant: {}
    direct: {}
    augmentation: {noise_scale: 0.3}
    dann: {coefficient: 0.5, discriminator_units: 64}
    moment_alignment: {mean_coefficient: 0.3, variance_coefficient: 0.1}
    conditional_adapter: {coefficient: 0.2}
    local: {validation_share: 0.2}
    linear: {penalties: [1, 10, 100, 1000]}
    boosted_trees: {depths: [3, 6], rounds: 600, learning_rate: 0.05}
    coral: {penalties: [1, 10, 100, 1000], ridge: 1.0}
    ensemble: {penalties: [1, 10, 100, 1000], depths: [3, 6], rounds: 600, learning_rate: 0.05}
  seeds: [42]
  network: {encoder_units: [256, 128], head_units: 64, dropout: 0.2}
  training:
    updates: 300
    batch_size: 256
    learning_rate: 0.001
    weight_decay: 0.0001
    cosine_decay: true
    select_every: 100  # updates between validations; null keeps the last update
  # Refitted in each setting of partition.further.
  further_methods: [constant, direct, dann]
  continuation:
    parents: []  # such as [direct, dann]
    budgets: [50, 100, 200, 500, 1000]
    training:
      updates: 200
      batch_size: 128
      learning_rate: 0.0001
      weight_decay: 0.0001
      cosine_decay: false
      select_every: null
  sensitivities:
    run: []  # any of coefficients, zero_alignment, short_budgets, vegetation, composite
    methods: [direct, dann]
    cities: [Dhaka, Cape Town, Lima]  # if one is not a target: the three largest targets
    coefficients: [0, 0.01, 0.1, 1]
    updates: [250, 500]
  selection: {regression: mae, classification: macro_f1}  # how the deployed model is chosen
  bootstrap: {resamples: 10000, seed: 20261001}

# The lifelong study's photos and labels; see docs/photos.md.
photos:
  source: data/demo/lifelong
  # Your manifest's names for these columns; null looks for the usual spellings.
  columns: {image_id: null, path: null, city: null, lat: null, lon: null, sequence_id: null, year: null}
  ranges: {}  # the values that a column can hold, such as {safe: [0, 10]}; others are missing
  outcomes: {}  # your votes' words for left, right, equal or skip, such as {A: left, B: right}
  # The dimensions to learn, each with the scores that stand for 0 and 1. `init` fills them in.
  bounds:
    safe: [0, 50]
    lively: [0, 50]
    beautiful: [0, 50]
    wealthy: [0, 50]
    depressing: [0, 50]
    boring: [0, 50]
  indicator: income  # socio-economic: a column's name, {city: value, ...} or null
  ratings:  # for dimensions that have votes and no scores
    method: trueskill  # or bradley_terry, which ignores the order of votes
    min_votes: 3  # an image with fewer has no score
    draw_margin: 0.7404666  # TrueSkill's default, for 10% ties; the Place Pulse site used 2.156
  split:
    method: spatial  # or random, as in the paper. A city without positions is always split at random.
    test_share: 0.15
    val_share: 0.15
    test_side: east  # validation comes from the opposite side
    column_m: 200
    buffer_m: 100
    seed: 0
    rate_first: false  # true, as in the paper, lets votes on held-out photos inform training labels
  minimums: {train: 10, val: 3, test: 3}  # images a city; a city with fewer is left out and listed
  caps: {train: null, val: null, test: null}  # images a city
  exact_counts: {}  # counts that the gate insists on, such as {Boston: {test: 75}}
  demo:
    seed: 0
    cities: 4
    images_per_city: 50
    votes_per_image: 20  # on each dimension

# Perception scores from photos, learnt one city at a time; see docs/lifelong.md.
lifelong:
  methods: [hvsp_ll, finetune, probe, analytic]  # any of the names under `method` below
  experiments: []  # on HVSP-LL: any of ablations, sensitivity and orders
  seeds: 2
  backbone:
    name: facebook/dinov2-small  # any vision transformer on the Hugging Face Hub, or a folder that holds one
    side: 224  # a photo is scaled to about side x side pixels, in its own shape unless the backbone squashes
  stream:
    order: []  # these cities come first; the others follow by earliest imagery year, then as ingested
    held_out: 1  # also scored as never-seen cities: this many from the end, or a list of names
    degraded_share: 0.3  # of the test photos, blurred and exposure-shifted for the robustness check
  training:  # shared by every method but probe and analytic
    epochs: 10  # a city
    batch_size: 32
    learning_rate: 0.0005
    backbone_learning_rate: 0.0001  # for pretrained blocks, where any are trainable
    warmup_steps: 30  # the rates rise over a city's first steps, and over 30% of them at most
    weight_decay: 0.01
    ranking_weight: 0.4  # gamma
    hidden: 256  # width of the regression head
    dropout: 0.1
    keep_epoch: best  # on validation data; or last
    buffer:
      size: 100  # M: all the photos that a method may keep from past cities
      validation_share: 0.2  # the part of M that is kept to choose the epoch
  method:
    hvsp_ll:
      anchors: {macro: 5, meso: 9, micro: 21}
      anchor_share: 0.1  # of the first city's training photos, reserved to place the anchors
      anchor_learning_rate: 0.0001
      equity_weight: 0.6  # lambda_e
      retention_weight: 1.2  # lambda_r
      spread_weight: 0.3  # beta
      soft_rank_temperature: 0.25  # in standard deviations of the scores
      replayed_per_city: 12  # buffer photos a step, for the equity and retention terms
      selection: coverage  # or reservoir
      floor_share: 0.5  # of the buffer, divided equally among cities before coverage decides
    # trainable_blocks counts from the backbone's end; a number above its depth means all.
    finetune: {trainable_blocks: 0}
    joint: {trainable_blocks: 0}
    ewc: {trainable_blocks: 0, strength: 100, fisher_photos: 200}
    icarl: {trainable_blocks: 0, distillation_weight: 1.0}
    derpp: {trainable_blocks: 0, output_weight: 0.5, label_weight: 0.5}
    # The next three run a backbone at every step, so each has a budget of its own.
    resnet50:
      backbone: {name: microsoft/resnet-50, side: 224}
      trainable_blocks: 1
      epochs: 3
      batch_size: 16
      most_seeds: 2
    swin_b:
      backbone: {name: microsoft/swin-base-patch4-window7-224, side: 224}
      trainable_blocks: 1
      epochs: 2
      batch_size: 16
      most_seeds: 2
    dualprompt:
      backbone: {name: facebook/dinov2-small, side: 112}
      epochs: 2
      batch_size: 16
      most_seeds: 2
      length: 5
      shared_blocks: [0, 1]
      city_blocks: [2, 3, 4]
      prompt_learning_rate: 0.005
    probe:
      penalty: auto  # by generalised cross-validation; or a number, for each standardised feature
      worst_city_weight: 1  # above 1, the worst-fitted city's photos count that many times
    analytic:
      penalty: auto
      worst_city_weight: 1
      blending: 0  # how far related dimensions borrow from each other, which makes their scores more alike
      mirror: false  # average with the mirror image: a little better, for a second backbone pass
  experiment:
    ablations: {seeds: 2}
    sensitivity:
      equity_weights: [0.1, 0.6, 3.0]
      retention_weights: [0.2, 1.2, 6.0]
      spread_weights: [0.0, 0.3, 1.0]
      seeds: 1
    orders: {shuffles: 3, seeds: 1}
  folds:  # analytic against probe, on repeated spatial folds of the training and validation photos
    run: []  # [main] runs it
    count: 5
    repeats: 3
    block_m: 1000
  explain:
    photos: 3
    top_patches: 8
    names: {}  # names for anchors, from example image ids: {macro: {park: [id, id]}}
income:
  source:
    path: data/demo/income
    # The files are named from inside that folder.
    tracts: [synthetic_setores_CD2022.gpkg]
    key_column: CD_SETOR
    table: synthetic_renda_responsavel_csv.zip  # null: the outcomes are columns of the polygons
    settlements: synthetic_poligonos_FCUs_shp.zip  # null: no coverage analysis
    settlement_key_column: cd_fcu
    images: streetscapes  # a descriptor table or folder; `synthetic` generates images inside the tracts
    columns: {image_id: null, city: null, lat: null, lon: null, sequence_id: null, year: null}
    ranges: {}  # the values that a column can hold, such as {income: [0, null]}; others are missing
  # Each area is a source for all the others. A lone area is cut into two halves.
  areas:
    column: NM_MUN
    groups: []  # such as [{name: Rio, values: [3304557]}]; empty: each value of the column is an area
  # The first outcome and the first window are primary; the others are sensitivities.
  outcomes: [V06004, V06006]
  windows: [2020-2022, all]
  scale: log1p  # of the fit: log1p or linear
  unit: R$
  features:
    columns: all  # or a list
    counts: all  # the columns that get log1p
  partition:
    images_per_tract: 10
    side: east  # where a source area's validation tracts lie
    validation_share: 0.3
    column_m: 1000
    buffer_m: 100
    # With fewer tracts, a direction is recorded as not estimable.
    min_training_tracts: 30
    min_held_out_tracts: 10
  exact_counts: {}  # for the gate: the tracts scored in an area, such as {Rio: 212}
  models:
    names: [ridge, random_forest]
    seeds: [42, 2025, 2026]
    # scikit-learn's parameters. Source validation chooses among their combinations.
    grids:
      ridge: {alpha: [0.1, 1, 10, 100, 1000]}
      random_forest: {n_estimators: [20], min_samples_leaf: [2, 5, 10]}
  bootstrap: {block_m: 500, resamples: 1000, seed: 20261001}
  # What each area needs before its settlements could be classified.
  coverage: {images_per_settlement: 10, min_settlements: 10, min_sequences: 5, min_other_tracts: 30}
  # signal: the planted correlation between streets and outcome; 0 plants none.
  demo: {tracts_a_side: 16, images_per_tract: 24, signal: 0.9, seed: 7}

