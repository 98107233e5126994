# Makes what `cxr init --preset demo` gives a study, so that `dvc repro` works in a fresh clone.
stages:
  phantoms:
    wdir: ..
    cmd: cxr stage phantoms
    deps: [cxr/imaging/phantoms.py]
    outs: [data/raw, data/key]
