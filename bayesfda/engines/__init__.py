"""Engines turn Blocks and a Family into draws. They know nothing of Terms."""
