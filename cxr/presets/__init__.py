"""Settings that ship with cxr: the presets of a new study, and the layouts of public sets."""
