"""Statistics on scored cases: metrics, intervals, calibration and the threshold. No torch."""
