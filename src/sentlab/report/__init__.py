"""Aggregate runs into tables, significance tests, figures and an HTML page."""
