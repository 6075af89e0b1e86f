"""Saved and packed models, and the migration of earlier formats."""
