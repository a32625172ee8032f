"""What a card is, and what the cards of one page share."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sb3_xrl.report import style
from sb3_xrl.report.blocks import Blocks, Pane, Picture
from sb3_xrl.report.charts.parts import Paint, Scale
from sb3_xrl.results import Result

FAINT_HINT = "Faint bars are not clear of 0, given how many are compared."
STACK_HINT = "Gains stack to the right of 0 and losses to the left. The dot is their sum."
_HATCHES = ("", "/", "\\", "|", "-")
_DASHES = ("solid", "dash", "dot", "dashdot", "longdashdot")


class Figure(NamedTuple):
    """A number for the top of the page."""

    name: str
    value: str
    detail: str


@dataclass(frozen=True)
class View:
    """A result on the page, and what it offers for the first screen.

    :param pictures: a small chart by the kind or subject of the finding that it shows; under None, for any other
    :param scene: a frame of the environment
    :param verdict: what no finding can say, as it is about several agents
    :param label: what tells the card from others in its section
    """

    blocks: Blocks
    pictures: Mapping[str | None, Pane | None] = field(default_factory=dict)
    scene: Picture | None = None
    figures: Sequence[Figure] = ()
    verdict: str = ""
    label: str = ""


class Shared:
    """The colours and scales of one page. ``is_comparing`` is true in a section that shows several agents."""

    def __init__(self) -> None:
        self.is_comparing = False
        self._places: dict[tuple[str, str], int] = {}
        self._scales: dict[Hashable, Scale] = {}

    def paints(self, names: Iterable[object], kind: str = "component") -> dict[str, Paint]:
        """Each name keeps one colour, which nothing else on the page has."""
        places = {str(name): self._places.setdefault((kind, str(name)), len(self._places)) for name in names}
        return {
            name: Paint(style.colour(place), _HATCHES[style.pattern(place)], _DASHES[style.pattern(place)])
            for name, place in places.items()
        }

    def common_scale(self, quantity: str, components: Iterable[str], has_zero: bool = True) -> Scale | None:
        """The scale of a quantity for all agents that earn these components; None where there is only one agent."""
        if not self.is_comparing:
            return None
        return self._scales.setdefault((quantity, frozenset(components)), Scale(has_zero))

    def scale(self, quantity: str, components: Iterable[str], has_zero: bool = True) -> Scale:
        """The common scale, or else a new one."""
        return self.common_scale(quantity, components, has_zero) or Scale(has_zero)


@dataclass(frozen=True, kw_only=True)
class Card:
    """How one kind of result is shown, and the section that holds it.

    :param id: the section's anchor
    :param lead: what the section shows, for a reader who does not know the method
    :param view: takes a result and the page's ``Shared``
    :param is_joint: whether ``view`` takes all such results at once, as a list of ``Entry``
    :param parts: the results inside one that get cards of their own, given all the agent's results
    :param reserve: called for each result before any view, to claim colours that its frames already use
    """

    id: str
    heading: str
    lead: str
    accepts: Callable[[Result], bool]
    view: Callable[[Any, Shared], View]
    is_joint: bool = False
    parts: Callable[[Any, Sequence[Result]], Iterable[Result]] = lambda result, others: ()
    reserve: Callable[[Any, Shared], object] = lambda result, shared: None


@dataclass(frozen=True, eq=False)
class Entry:
    """A result, and the name of the agent that it is about; empty if it was given none."""

    result: Any
    agent: str
