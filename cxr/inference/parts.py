"""The files of a model folder that training makes."""

WEIGHTS = "weights.safetensors"
GUARD = "guard.safetensors"
SELF_CHECK = "self_check.png"
