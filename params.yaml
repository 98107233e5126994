# The demo study. Its images are synthetic phantoms, so its figures say nothing about patients.
# `cxr run -S key=value` edits this file. `null` leaves a key unset.

task:
  name: demo  # the registered model is cxr-<name>
  # The labels of each class, by name or glob, in any letter case. "" is a table's blank cell.
  # `other findings` stands for every label that names only other diseases, such as "Effusion|Mass".
  # `cxr data add` shows the labels that are in neither list, and their images are not used.
  positive: ["pneumonia"]
  negative: ["normal"]
  findings: {}  # for several, in place of those two: {Effusion: {positive: [...], negative: [...]}, Mass: ...}
  readers: majority  # how several readers' rows for one image are combined: majority, any or unanimous
  other_findings: []  # more names of findings, so that a label such as "pneumonia|Erguss" counts as a list

data:
  # Headings in a label table, read by `cxr data add`. An unset one is looked for under its usual
  # names, and false ignores it. No other column is copied into the study.
  columns:
    file: null  # rows join to images by file, or for DICOM by one of the next three
    instance_uid: null
    accession: null
    study_uid: null
    label: null  # unset, a column for each finding serves too
    answer: null  # yes or no, in a table with a row for each finding
    reader: null
    patient: null
    issuer: null  # who gave the patient's id, if hospitals number their patients each on their own
    sex: null
    age: null
    view: null
    modality: null
    site: null
    scanner: null
    date: null
    box_x: null  # a box's top left corner, in pixels or as shares of the sides
    box_y: null
    box_width: null  # then its size, or else its far edges
    box_height: null
    box_right: null
    box_bottom: null
  subgroups: []  # more headings to give the figures by, such as [HIV status, ward]
  date_format: null  # such as "%d/%m/%Y", for a table whose dates could be read two ways
  patient_pattern: null  # a regular expression for the patient in an image's path, such as '^(P\d+)_'
  views: [PA, AP, frontal]  # an image of unknown view is kept
  keep_secondary_captures: false  # screen captures can show the label
  external_shares_patient_ids: true  # false if an external set numbers its patients on its own
  starting_model_shares_patient_ids: true  # the same for the study of a model that this one starts from
  max_unreadable: 0.01  # a larger share of unreadable or missing files stops the run
  min_patients: 10  # in each class. Of several findings, one with fewer is set aside

# A patient's split never changes, so new shares or a new seed affect new patients only.
# auto suits the shares to the number of patients. The published ones are 0.7, 0.2 and 0.1.
split:
  train: 0.235
  val: 0.125
  test: 0.64
  folds: auto  # 1 validates on val alone. More pool train and val, and the model is the mean of one network a fold
  seed: 0
  balance: sample  # sample: every image, balanced batches. undersample: equal classes in each split

# A list, as in `lr: [0.0001, 0.0003]`, trains each combination. So does one for finetune's settings.
train:
  recipes: [pneumonia-cnn, covid-cnn]  # of finetune, pneumonia-cnn, covid-cnn, tb-vgg16, sweep, recalibrate; the best on validation goes forward
  epochs: 3  # unset means the recipe's own, for this and the next three
  batch_size: 8
  lr: 0.0005
  patience: null  # stop after this many epochs without a gain on a fifth of the training patients, set aside for that
  seed: 0
  device: auto  # auto, cpu, cuda or cuda:N
  scheduler: null  # a Dask scheduler's address, such as tcp://10.0.0.5:8786; its workers are sent the images
  precision: auto  # auto (bfloat16 where the hardware has it) or fp32
  augmentation: light  # wide, strong, light or none; unset means the recipe's own
  mirror: null  # unset, only finetune mirrors. Set false if a label depends on the side

# The finetune recipe trains these two together. A review board treats another choice as a new device.
finetune:
  backbone: resnet18.tv_in1k  # a timm name, weights/resnet50.ours.safetensors, networks.py:FUNCTION, or a cxr model folder
  head: 16  # 1 to 16; 2 is linear, and 16 scores each place and learns from boxes
  input_size: null  # pixels a side, from 64 to 1024; unset means 224 for most backbones
  normalise_detail: true  # make every image equally sharp, whatever scanner made it

# The sweep recipe tries every head on every frozen backbone. tb-vgg16 takes only the folds from here.
sweep:
  backbones:  # timm names, or files such as weights/resnet50.ours.safetensors
  - vgg16.tv_in1k
  - resnet18.a1_in1k
  - resnet34.a1_in1k
  - resnet50.a1_in1k
  - densenet121.tv_in1k
  - densenet201.tv_in1k
  - inception_v3.tv_in1k
  - mobilenetv2_100.ra_in1k
  - mobilenetv3_small_100.lamb_in1k
  - mobilenetv3_large_100.ra_in1k
  - efficientnet_b0.ra_in1k
  - tf_efficientnetv2_s.in21k_ft_in1k
  - convnext_tiny.fb_in1k
  - vit_small_patch14_dinov2.lvd142m
  - vit_base_patch16_224.augreg2_in21k_ft_in1k
  heads: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]
  folds: 5

# The recalibrate recipe keeps a model's networks, and sets its thresholds on this study's patients.
recalibrate:
  model: null  # a model folder, which `cxr recalibrate` writes here

# The operating point, chosen on validation.
threshold:
  method: sensitivity  # sensitivity, specificity, youden or fixed
  sensitivity: auto  # such as 0.95. auto gives the best chance of clearing both of the gate's floors
  specificity: 0.9  # for method specificity
  confidence: null  # such as 0.95, to hold the sensitivity with this confidence
  value: null  # for method fixed: a probability at the study's prevalence
  findings: {}  # with task.findings, a finding's own rule, such as {Pneumothorax: {sensitivity: 0.98}}

evaluation:
  prevalence: null  # your clinic's. The model's probabilities, PPV and NPV then hold there
  prevalences: {}  # the same with task.findings, such as {Effusion: 0.08}

# The gate. Set these with the review board, before looking at a result.
promotion:
  approval: on-pass  # manual, or on-pass to promote each candidate that passes
  min_sensitivity: 0.9
  min_specificity: 0.7
  findings: []  # those of task.findings that must pass. Unset means all that have enough test patients
  floors: {}  # with task.findings, a finding's own, such as {Pneumothorax: {min_sensitivity: 0.95}}
  auc_margin: 0.02
  operating_point_margin: 0.05  # the most sensitivity or specificity that may be lost against the champion
  max_refused: 0.05
  subgroup_min_patients: 30  # a smaller subgroup is marked as small
  permitted_changes: []  # what on-pass accepts besides new data, such as [architecture, software, "train.*"]
  scorers: {}  # readers and products to show in each review, which `cxr evaluate --name` writes here

# For `cxr schedule` and workers. push, git_remote and notify also apply to `cxr run`.
automation:
  inbox: inbox  # a folder of new images and label sheets. Only a withdrawal changes it
  settle_seconds: 600  # a file that changed more recently counts as still being written
  pull: null  # a DVC remote to fetch new data from
  push: null  # a DVC remote that may hold patient data, to push each run to
  git_remote: null  # a git remote to follow, and to push each version's tag to
  notify: []  # Prefect notification blocks, such as [slack-webhook/board]
  retry_seconds: [60, 600, 3600]  # the waits before a passing fault is tried again

# For the review's model card. Only a person can fill these in.
model_card:
  intended_use: null
  population: null
  reference_standard: null
  limitations: null
  owner: null
