"""The colours of components and agents, which look the same in a frame and in the chart beside it."""

# Petroff's ten colours (2021), which stay apart under colour-vision deficiency.
COLOURS = (
    *("#3f90da", "#ffa90e", "#bd1f01", "#94a4a2", "#832db6"),
    *("#a96b59", "#e76300", "#b9ac70", "#717581", "#92dadd"),
)
INK = "#1b2230"


def colour(index: int) -> str:
    """The colour of the component or agent at this index."""
    return COLOURS[index % len(COLOURS)]
