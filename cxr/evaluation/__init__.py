"""Statistics on scored cases: metrics, intervals, calibration, threshold and the gate. No torch."""
