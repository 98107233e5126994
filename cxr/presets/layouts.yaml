# How the public sets are laid out as downloaded.
#   path_pattern: searched in each image's path; the groups `patient` and `label` are used
#   tables:       the label tables' file names, used when `--labels` is not given
#   columns:      a table with all these headings has this layout; a list joins several columns
#   also_has:     more headings that the layout is known by
#   labels:       what the set's own codes mean

- name: Kermany
  path_pattern: '/(?P<patient>person\d+(?=_(?:bacteria|virus)_)|(?:NORMAL2-)?IM-\d+(?=-\d)|(?:BACTERIA|VIRUS|NORMAL)-\d+(?=-\d))[^/]*\.jpe?g$'

- name: NLM Shenzhen and Montgomery
  path_pattern: '/(?P<patient>(?:CHNCXR|MCUCXR)_\d+)_(?P<label>[01])\.\w+$'
  labels: {"0": normal, "1": tuberculosis}

- name: Cohen
  tables: [metadata.csv]
  columns: {file: filename, label: finding, patient: patientid, sex: sex, age: age, view: view, modality: modality, site: location}
  also_has: [offset, doi]

- name: RSNA
  tables: [stage_2_train_labels.csv]
  columns: {file: patientId, label: Target, patient: patientId}
  also_has: [x, y, width, height]
  labels: {"0": no pneumonia, "1": pneumonia}

- name: NIH ChestX-ray14
  tables: [Data_Entry_2017_v2020.csv, Data_Entry_2017.csv]
  columns: {file: Image Index, label: Finding Labels, patient: Patient ID, age: Patient Age, sex: Patient Gender, view: View Position}

- name: CheXpert
  path_pattern: '/(?P<patient>patient\d+)/study\d+/view\d+_\w+\.\w+$'
  tables: [train.csv, valid.csv]
  columns: {file: Path, sex: Sex, age: Age, view: [Frontal/Lateral, AP/PA]}
