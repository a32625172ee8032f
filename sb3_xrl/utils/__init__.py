"""What every layer needs, light enough for the command line's help."""
