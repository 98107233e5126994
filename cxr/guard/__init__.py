"""The out-of-distribution guard, which refuses pictures that are no upright frontal radiographs."""
