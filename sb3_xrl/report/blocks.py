"""What cards are built from. Each block has a macro of its name in templates/blocks.html."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Varying:
    """A value that follows the nearest control named ``by``: one for each of the control's positions."""

    by: str
    of: Sequence[Any]


def over(value: Any, function: Callable[[Any], Any]) -> Any:
    """The function's result for each variant of a value, with all that the results share stored once."""
    if not isinstance(value, Varying):
        return function(value)
    return _merged(value.by, [over(each, function) for each in value.of])


def _merged(by: str, variants: Sequence[Any]) -> Any:
    first = variants[0]
    if variants.count(first) == len(variants):
        return first
    if all(isinstance(each, dict) and each.keys() == first.keys() for each in variants):
        return {key: _merged(by, [each[key] for each in variants]) for key in first}
    if all(isinstance(each, list) and each and isinstance(each[0], dict) for each in variants) and all(
        len(each) == len(first) for each in variants
    ):
        return [_merged(by, column) for column in zip(*variants, strict=True)]
    return Varying(by, variants)


class Block:
    """A part of a card."""


# None and False are left out, so that a card can write ``condition and block``.
Blocks = Sequence[Block | Literal[False] | None]
Source = Literal["measured", "belief"] | None
Look = Literal["sentence", "hint", "note", "caption"]


@dataclass(frozen=True)
class Text(Block):
    """A paragraph. With ``variants``, it follows the controls, and ``text`` is what it starts as."""

    text: str
    look: Look = "sentence"
    variants: Any = None

    @classmethod
    def following(cls, control: str, texts: Sequence[str], look: Look = "sentence", initial: int = 0) -> Text:
        """One of the texts for each position of a control."""
        return cls(texts[initial], look, Varying(control, texts) if len(set(texts)) > 1 else None)


@dataclass(frozen=True)
class Chart(Block):
    """A Plotly figure, and its height in pixels on a wide screen and on a narrow one."""

    name: str
    figure: Any
    height: int
    narrow_height: int
    most_width: int | None = None


@dataclass(frozen=True)
class Table(Block):
    """Folded away until it is asked for or printed. A row's first cell names it."""

    caption: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Values(Block):
    """Names, each with its value."""

    items: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Picture(Block):
    uri: str
    caption: str


@dataclass(frozen=True)
class Select(Block):
    control: str
    label: str
    options: Sequence[str]
    initial: int = 0


@dataclass(frozen=True)
class Checkbox(Block):
    control: str
    label: str


@dataclass(frozen=True)
class Either(Block):
    """Some blocks while a checkbox is off, and others while it is on."""

    control: str
    off: Blocks
    on: Blocks


@dataclass(frozen=True)
class Video:
    """An MP4 that is already slowed to ``encoded_speed``, and the frame that stands for it on paper.

    :param times: for each position of its player, the seconds at which that begins
    :param speeds: those on offer, as shares of the environment's own
    """

    uri: str
    still: str
    size: tuple[int, int]
    times: Sequence[float]
    frame_seconds: float
    encoded_speed: float
    speeds: Sequence[float]
    speed: float


@dataclass(frozen=True)
class Player(Block):
    """A slider with a label for each position, and the video that it moves, if there is one.

    :param has_key: whether ``initial`` is a key moment, at which playing pauses
    :param sides: captions for the halves of a video of two scenes
    """

    control: str
    labels: Sequence[str]
    initial: int = 0
    video: Video | None = None
    has_key: bool = False
    sides: Sequence[Text] = ()
    is_stacked: bool = False


@dataclass(frozen=True)
class Pane(Block):
    """A titled group. ``source`` tags its numbers as measured in the simulator or as a network's belief."""

    title: str
    blocks: Blocks
    source: Source = None


@dataclass(frozen=True)
class Row(Block):
    """Panes side by side, as far as they fit."""

    blocks: Blocks
    is_compact: bool = False


@dataclass(frozen=True)
class Column(Block):
    """Panes one above the other, in one place of a row."""

    blocks: Blocks


@dataclass(frozen=True)
class Fold(Block):
    """More, on request."""

    caption: str
    blocks: Blocks


@dataclass(frozen=True)
class Tab:
    title: str
    label: str
    thumbnail: str | None
    blocks: Blocks


@dataclass(frozen=True)
class Tabs(Block):
    """One at a time on a screen, and all on paper."""

    tabs: Sequence[Tab]
