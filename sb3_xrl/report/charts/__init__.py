"""Plotly figures as plain dicts. They know nothing of results."""
