"""Play interventions from a state, under shared seeds."""
