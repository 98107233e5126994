# The only list of stages: `cxr run` reads it, and `dvc repro` runs it.
stages:
  # Runs again when cxr is upgraded, or training starts from other weights.
  # code.yaml then has a new version for each stage whose result would change.
  code:
    cmd: cxr stage code
    params:
      - train.recipes
      - data.starting_model_shares_patient_ids
      - finetune
      - sweep
      - recalibrate
    outs:
      - code.yaml:
          cache: false
      - .cxr-source:
          cache: false

  ingest:
    cmd: cxr stage ingest
    deps: [data/raw]
    params:
      - task
      - data.subgroups
      - data.patient_pattern
      - data.external_shares_patient_ids
      - data.views
      - data.keep_secondary_captures
      - code.yaml: [ingest]
    outs: [outputs/manifest.csv]

  validate:
    cmd: cxr stage validate
    deps: [outputs/manifest.csv]
    params:
      - data.max_unreadable
      - data.min_patients
      - code.yaml: [validate]
    outs: [outputs/cohort.csv, outputs/excluded.csv, outputs/duplicates.csv, outputs/audit.json, outputs/audit.html]

  split:
    cmd: cxr stage split
    deps: [outputs/cohort.csv]
    params:
      - split
      - data.min_patients
      - code.yaml: [split]
    outs:
      - outputs/ledger.json:
          persist: true
      - outputs/splits.csv
      - outputs/development.csv
      - outputs/unused.csv

  train:
    cmd: cxr stage train
    deps: [outputs/development.csv]
    params:
      - train.recipes
      - train.epochs
      - train.batch_size
      - train.lr
      - train.patience
      - train.seed
      - train.precision
      - train.augmentation
      - train.mirror
      - finetune
      - sweep
      - recalibrate
      - code.yaml: [train]
    outs: [outputs/training, outputs/leaderboard.csv, outputs/leaderboard.html]
    metrics: [outputs/validation.json]

  calibrate:
    cmd: cxr stage calibrate
    deps: [outputs/development.csv, outputs/training, data/key]
    params:
      - task
      - data.views
      - data.keep_secondary_captures
      - threshold
      - split.train
      - split.val
      - split.test
      - evaluation
      - promotion.min_sensitivity
      - promotion.min_specificity
      - promotion.floors
      - code.yaml: [calibrate]
    outs: [outputs/model]

  evaluate:
    cmd: cxr stage evaluate
    deps: [outputs/cohort.csv, outputs/splits.csv, outputs/development.csv, outputs/training, outputs/model]
    params:
      - evaluation
      - promotion.subgroup_min_patients
      - code.yaml: [evaluate]
    outs: [outputs/predictions.csv, outputs/evaluation.json, outputs/plots]
    metrics:
      - outputs/metrics.json:
          cache: false

plots:
  - ROC on test:
      template: curve_by_finding
      x: false_positive_rate
      y: {outputs/plots/roc.csv: sensitivity}
  - Precision and recall on test:
      template: curve_by_finding
      x: sensitivity
      y: {outputs/plots/precision_recall.csv: ppv}
  - Reliability on test:
      template: curve_by_finding
      x: probability
      y: {outputs/plots/reliability.csv: observed}
  - Confusion on test:
      template: confusion_by_finding
      x: predicted
      y: {outputs/plots/confusion.csv: actual}
  - Validation AUC by epoch:
      x: epoch
      y: {outputs/training/history.csv: val_auc}
