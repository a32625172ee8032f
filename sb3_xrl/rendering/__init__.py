"""Frames of an environment, or of its observations if it cannot draw."""
