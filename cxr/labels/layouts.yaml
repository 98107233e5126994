# How the public sets are laid out as downloaded.
#   path_pattern: searched in each image's path; the groups `patient` and `label` are used
#   tables:       the label tables' file names, used when `--labels` is not given
#   columns:      a table with all these headings has this layout; a list joins several columns,
#                 false ignores one, and the rest are found under their usual names
#   other_images: paths of pictures that are no radiographs
#   also_has:     more headings that the layout is known by
#   labels:       what the set's own codes mean
#   kinds:        the kind of disease that a pattern in the path shows, for the subgroups
#   lists_findings: a label is always a list of findings, never prose
#   box_side:     the side, in pixels, of the pictures that its boxes were drawn on

- name: Kermany
  other_images: '/OCT(2017)? ?/'  # retina scans, in the same download
  path_pattern: '/(?P<patient>person\d+(?=_(?:bacteria|virus)_)|(?:NORMAL2-)?IM-\d+(?=-\d)|(?:BACTERIA|VIRUS|NORMAL)-\d+(?=-\d))[^/]*\.jpe?g$'
  kinds: {'/(person\d+_bacteria_|BACTERIA-\d+-\d)': bacterial pneumonia, '/(person\d+_virus_|VIRUS-\d+-\d)': viral pneumonia}

- name: NLM Shenzhen and Montgomery
  path_pattern: '/(?P<patient>(?:CHNCXR|MCUCXR)_\d+)_(?P<label>[01])\.\w+$'
  labels: {"0": normal, "1": tuberculosis}

- name: Cohen
  tables: [metadata.csv]
  columns: {file: filename, label: finding, patient: patientid, site: location, date: false}
  also_has: [offset, doi]
  lists_findings: true

- name: RSNA
  tables: [stage_2_train_labels.csv]
  columns: {file: patientId, label: Target, patient: patientId}
  also_has: [x, y, width, height]
  labels: {"0": no pneumonia, "1": pneumonia}

- name: NIH ChestX-ray14
  tables: [Data_Entry_2017_v2020.csv, Data_Entry_2017.csv, Data_Entry.csv]
  columns: {file: Image Index, label: Finding Labels, patient: Patient ID}
  lists_findings: true

- name: NIH ChestX-ray14, its boxes
  tables: [BBox_List_2017.csv]
  columns: {file: Image Index, label: Finding Label, box_x: "Bbox [x", box_y: "y", box_width: w, box_height: "h]"}
  lists_findings: true
  box_side: 1024

- name: CheXpert
  path_pattern: '/(?P<patient>patient\d+)/study\d+/view\d+_\w+\.\w+$'
  tables: [train.csv, valid.csv]
  columns: {file: Path, view: [Frontal/Lateral, AP/PA]}
  labels: {"": "0"}  # the report does not mention the finding, which the makers count as absent

- name: VinDr-CXR
  tables: [train.csv, annotations_train.csv]
  columns: {file: image_id}
  also_has: [rad_id]
  lists_findings: true
