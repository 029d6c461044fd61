"""Measuring models and agents against baselines, and reporting on them."""
