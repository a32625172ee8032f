"""The only code that copies, restores, replays or reseeds an environment."""
