# What differs between presets. The rest of a new params.yaml is in params.yaml.j2.
pneumonia:
  positive: [pneumonia, viral pneumonia, bacterial pneumonia, bacteria, bacterial, virus, viral, positive, "yes", "true", "1"]
  negative: [normal, healthy, no finding, no pneumonia, non-pneumonia, negative, "no", "false", "0", other findings]
covid:
  positive: [covid, covid-19, covid19, covid-19 pneumonia, sars-cov-2, positive, "yes", "true", "1"]
  negative: [normal, healthy, no finding, non-covid, no covid, non-covid-19, no covid-19, negative, "no", "false", "0",
    pneumonia, viral pneumonia, bacterial pneumonia, mycoplasma bacterial pneumonia, bacterial, lung opacity, ards,
    sars, mers, influenza, varicella, pneumocystis, streptococcus, klebsiella, legionella, e.coli, chlamydophila, lipoid,
    tuberculosis, other findings]
tuberculosis:
  positive: [tuberculosis, tb, ptb, positive, "yes", "true", "1"]
  negative: [normal, healthy, health, no finding, non-tb, no tb, no tuberculosis, negative, "no", "false", "0",
    other findings]
findings:
  # Those of NIH ChestX-ray14, as it spells them.
  findings: [Atelectasis, Cardiomegaly, Consolidation, Edema, Effusion, Emphysema, Fibrosis, Hernia, Infiltration, Mass,
    Nodule, Pleural_Thickening, Pneumonia, Pneumothorax]
custom:
  mirror: "false"  # its finding may be one of side, such as dextrocardia
  positive: [positive, abnormal, "yes", "true", "1"]
  negative: [negative, normal, healthy, no finding, "no", "false", "0"]
demo:
  positive: [pneumonia]
  negative: [normal]
  recipes: [pneumonia-cnn, covid-cnn]
  # The gate needs many test patients, and phantoms are learnt from few.
  shares: [0.235, 0.125, 0.64]
  epochs: 3
  batch_size: 8
  lr: 0.0005
  augmentation: light
  approval: on-pass
