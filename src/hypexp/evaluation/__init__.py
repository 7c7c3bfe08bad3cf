"""Measures a model on images: accuracy, calibration, attacks and OOD detection."""
