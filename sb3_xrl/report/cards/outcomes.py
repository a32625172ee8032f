"""How episodes went. All agents share one card, and so its axes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from sb3_xrl.estimators.differences import margins, mean_margins
from sb3_xrl.report.blocks import Column, Pane, Row, Table, Text
from sb3_xrl.report.cards.card import STACK_HINT, Card, Entry, Figure, Shared, View
from sb3_xrl.report.charts.parts import Scale
from sb3_xrl.report.charts.rows import Bar, Cloud, bar_chart, cloud_chart
from sb3_xrl.results import Outcomes
from sb3_xrl.results.wording import counted, numbers_apart, with_margin


def _view(entries: Sequence[Entry], shared: Shared) -> View:
    named = _by_label(entries)
    firsts: dict[str, Outcomes] = {}
    for entry in entries:
        firsts.setdefault(entry.agent, entry.result)
    (first, old), *others = firsts.items()
    changes = [_difference(first, old, name, new) for name, new in others if _is_same_task(old, new)]
    sentences = changes or ([] if others else [f"{old.about_returns} {old.about_failures}"])
    returns, components, actions = returns_pane(named), _components_pane(named, shared), _actions_pane(named)
    training = _training_pane(named)
    left, right = [returns, training, actions], [components, _action_rewards_pane(named, shared)]
    blocks = [
        *map(Text, sentences),
        Row([Column(left), Column(right)] if components else [*left, *right]),
        outcomes_table(named),
        _components_table(named) if components else None,
    ]
    pictures: dict[str | None, Pane | None] = {
        **dict.fromkeys((*old.action_names, *(old.dimensions or ())), actions),
        **dict.fromkeys(old.components, components),
        "training_gap": training,
        None: returns,
    }
    return View(
        blocks, pictures, figures=() if others else _figures(old), verdict=changes[-1] if changes else ""
    )


def _by_label(entries: Sequence[Entry]) -> dict[str, Outcomes]:
    """Each by its agent's name, and by what tells it from that agent's other ones."""
    named: dict[str, Outcomes] = {}
    for entry in entries:
        ways = {other.result.settings.get("deterministic") for other in entries if other.agent == entry.agent}
        way = "likeliest actions" if entry.result.settings.get("deterministic") else "sampled actions"
        is_alone = all(other.agent == entry.agent for other in entries)
        words = [entry.agent] * (not is_alone) + [way] * (ways == {True, False})
        label = ", ".join(filter(None, words)) or entry.agent or "this agent"
        named[f"{label} #{len(named) + 1}" if label in named else label] = entry.result
    return named


def _is_same_task(old: Outcomes, new: Outcomes) -> bool:
    """Returns of other rewards or other actions cannot be compared."""
    return set(old.components) == set(new.components) and len(old.action_names) == len(new.action_names)


def _difference(first: str, old: Outcomes, second: str, new: Outcomes) -> str:
    gap = new.mean_return - old.mean_return
    if np.array_equal(old.seeds, new.seeds):
        margin = margins((new.returns - old.returns)[:, None, None]).item()
        basis = f"On {counted(len(old.seeds), 'shared seed')}"
    else:
        margin = math.hypot(old.return_margin, new.return_margin)
        basis = f"Over {len(new.seeds):,} and {counted(len(old.seeds), 'episode')}"
    means = " against ".join(numbers_apart([new.mean_return, old.mean_return]))
    if abs(gap) > max(margin, 1e-6 * abs(old.mean_return)):
        amount = f"{with_margin(abs(gap), margin)} {'more' if gap > 0 else 'less'}"
        text = f'{basis}, "{second}" earns {amount} than "{first}" in an episode: {means}.'
    else:
        amount = with_margin(gap, margin, "+")
        text = f'{basis}, no difference in return between "{second}" and "{first}" was shown: {means} ({amount}).'
    before, after = _failures(old), _failures(new)
    if before and after and (old.failure_rate or new.failure_rate):
        text += ' "{}" fails in {} of episodes ({}), against {} ({}).'.format(second, *after, *before)
    return text


def _failures(outcomes: Outcomes) -> tuple[str, str] | None:
    """The rate and its interval."""
    if outcomes.failure_rate is None or outcomes.failure_interval is None:
        return None
    return _percent(outcomes.failure_rate), " to ".join(map(_percent, outcomes.failure_interval))


def _figures(outcomes: Outcomes) -> list[Figure]:
    episodes = f"over {counted(len(outcomes.returns), 'episode')}"
    figures = [Figure("Mean return", with_margin(outcomes.mean_return, outcomes.return_margin), episodes)]
    if failures := _failures(outcomes):
        figures.append(Figure("Episodes that fail", *failures))
    return [
        *figures,
        Figure("Mean length", with_margin(outcomes.mean_length, outcomes.length_margin), "steps"),
    ]


def returns_pane(named: Mapping[str, Outcomes]) -> Pane:
    """Every episode's return, in a row for each agent."""
    clouds = []
    for name, each in named.items():
        failed = np.zeros(len(each.returns), bool) if each.failed is None else each.failed
        names = [f"seed {seed}{', failed' * bool(bad)}" for seed, bad in zip(each.seeds, failed, strict=True)]
        clouds.append(Cloud(Bar(name, each.mean_return, each.return_margin), each.returns, names, failed))
    crosses = ", and a cross one that failed" * any(cloud.is_alarming.any() for cloud in clouds)
    blocks = [
        cloud_chart("returns", clouds, Scale(has_zero=False), "return of an episode"),
        Text(
            f"A small dot is an episode{crosses}. The large dot is the mean, with its 95% interval.", "hint"
        ),
    ]
    return Pane("Each episode's return", blocks, "measured")


def _training_pane(named: Mapping[str, Outcomes]) -> Pane | None:
    clouds = []
    for label, each in named.items():
        if each.training_returns is None or not len(each.training_returns):
            continue
        for when, returns in (("end of training", each.training_returns), ("now", each.logged_returns)):
            mean = Bar(
                f"{when}: {label}" if len(named) > 1 else when,
                returns.mean(),
                mean_margins(returns[:, None]).item(),
            )
            clouds.append(Cloud(mean, returns, [when] * len(returns), np.zeros(len(returns), bool)))
    if not clouds:
        return None
    chart = cloud_chart(
        "returns in training", clouds, Scale(has_zero=False), "return of an episode, as training logs it"
    )
    hint = "The last episodes of training, in which it may have explored, beside those that were played here."
    return Pane("Now and in training", [chart, Text(hint, "hint")], "measured")


def _interleaved(named: Mapping[str, Outcomes], bars_of: Callable[[Outcomes], Sequence[Bar]]) -> list[Bar]:
    """The largest first, and each beside the other agents' bars of the same name."""
    found = [(label, bar) for label, each in named.items() for bar in bars_of(each)]
    sizes: dict[str, float] = defaultdict(float)
    for _, bar in found:
        sizes[bar.name] += abs(bar.value)
    found.sort(key=lambda item: (-sizes[item[1].name], item[1].name))
    return [bar._replace(name=f"{bar.name}: {label}") if len(named) > 1 else bar for label, bar in found]


def _components_pane(named: Mapping[str, Outcomes], shared: Shared) -> Pane | None:
    if all(len(each.components) == 1 for each in named.values()):
        return None

    def bars_of(each: Outcomes) -> list[Bar]:
        paints = shared.paints(each.components).values()
        return list(map(Bar, each.components, each.component_means, each.component_margin, paints))

    bars = _interleaved(named, bars_of)
    chart = bar_chart("returns by component", bars, Scale(), "mean return of an episode", sign="+")
    return Pane("What pays it", chart, "measured")


def _components_table(named: Mapping[str, Outcomes]) -> Table:
    columns = [
        dict(zip(each.components, map(with_margin, each.component_means, each.component_margin), strict=True))
        for each in named.values()
    ]
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [(name, *(column.get(name, "") for column in columns)) for name in names]
    return Table("The mean return by component, in numbers", ("Component", *named), rows)


def _actions_pane(named: Mapping[str, Outcomes]) -> Pane:
    def bars_of(each: Outcomes) -> list[Bar]:
        shares = zip(each.action_names, each.action_shares.tolist(), strict=True)
        return [Bar(name, share, label=_percent(share)) for name, share in shares]

    (scale := Scale()).include([1])
    title = "share of the steps that were played"
    return Pane(
        "Which actions it takes",
        bar_chart("actions", _interleaved(named, bars_of), scale, title, tick_format=".0%"),
        "measured",
    )


def _action_rewards_pane(named: Mapping[str, Outcomes], shared: Shared) -> Pane | None:
    paid = (each for each in named.values() if each.action_rewards is not None)
    paints = shared.paints(name for each in paid for name in each.components)
    if len(paints) < 2:
        return None

    def bars_of(each: Outcomes) -> list[Bar]:
        if each.action_rewards is None:
            return []
        rows = (dict(zip(each.components, row, strict=True)) for row in each.action_rewards.tolist())
        return [
            Bar(name, sum(row.values()), parts=[row.get(part, 0) for part in paints])
            for name, row in zip(each.action_names, rows, strict=True)
        ]

    bars = _interleaved(named, bars_of)
    chart = bar_chart("returns by action", bars, Scale(), "mean reward of an episode", paints, "+")
    hint = (
        "What was paid on the steps with each action, in these episodes and with no interval. The action need not be "
        f"its cause. {STACK_HINT}"
    )
    return Pane("On which steps it is paid", [*chart, Text(hint, "hint")], "measured")


def _percent(share: float) -> str:
    """Only never and always read 0% and 100%."""
    return "under 1%" if 0 < share < 0.01 else "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def outcomes_table(named: Mapping[str, Outcomes]) -> Table:
    """A row for each agent."""
    rows = [
        (
            name,
            f"{len(each.returns):,}",
            with_margin(each.mean_return, each.return_margin),
            with_margin(each.mean_length, each.length_margin),
            "{} ({})".format(*failures) if (failures := _failures(each)) else "not defined",
            f"{each.endings.count('terminated'):,}",
            f"{len(each.endings) - each.endings.count('terminated'):,}",
        )
        for name, each in named.items()
    ]
    headings = "Agent", "Episodes", "Return", "Length", "Failures", "Terminated", "Truncated or cut"
    return Table("The episodes in numbers", headings, rows)


CARD = Card(
    id="outcomes",
    heading="How it does",
    lead="Whole episodes, with the reward as the environment pays it.",
    accepts=lambda result: isinstance(result, Outcomes),
    view=_view,
    is_joint=True,
)
