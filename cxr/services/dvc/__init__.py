"""DVC: its graph of stages, its files, its cache and its remotes."""
