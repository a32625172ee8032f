"""A card for each kind of result. To add one, write its file and list it here."""

from __future__ import annotations

from sb3_xrl.report.cards import (
    attribution,
    beliefs,
    clips,
    comparison,
    credit,
    faithfulness,
    measured,
    outcomes,
    team_clips,
)
from sb3_xrl.report.cards.card import Card
from sb3_xrl.results import Result

# In the order of the page's sections.
CARDS: tuple[Card, ...] = (
    outcomes.CARD,
    clips.FAILURES,
    attribution.CARD,
    clips.MOMENTS,
    measured.CARD,
    comparison.CHANGE,
    clips.DISAGREEMENTS,
    comparison.SIMPLE_POLICIES,
    comparison.OTHER_ACTIONS,
    beliefs.CARD,
    faithfulness.CARD,
    credit.CARD,
    team_clips.CARD,
)


def card_of(result: Result) -> Card:
    """The card that shows a result."""
    for card in CARDS:
        if card.accepts(result):
            return card
    raise TypeError(
        f"A report holds sb3_xrl's results, such as a Summary; got {type(result).__name__}. "
        "To report a result file, read it with sb3_xrl.load()."
    )
