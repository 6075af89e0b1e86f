"""Metrics, calibration, decision thresholds and significance tests."""
