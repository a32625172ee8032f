"""Fitting an ``ActionNetwork``: play the agent with some actions changed, and regress on λ-returns."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import torch as th
from tqdm.auto import tqdm

from sb3_xrl.agents.actions import ActionSpace
from sb3_xrl.agents.episodes import EpisodeRunner
from sb3_xrl.decomposition.action_network import ActionNetwork
from sb3_xrl.decomposition.policies import Standardize
from sb3_xrl.rewards.contract import SumHistory, read_components
from sb3_xrl.utils import batches

# Calm stretches reach the states that the agent really visits; wild ones try what it never does.
_RATES, _STEPS_AT_A_RATE = np.array([0.0, 0.0, 0.02, 0.05, 0.1, 0.3]), 100
# A change moves a dimension by up to this share of its range. This share of changes is any action at all.
_MOVE, _ANY_ACTION = 0.4, 0.05
_LAMBDA, SWEEPS, _BATCH, _CHUNK = 0.97, 40, 256, 2048
_STEPS_PER_UPDATE, _LEAST_UPDATES = 6, 600


class Experience(NamedTuple):
    """One row for each state, in the order of the episodes. A cut episode's last state has a row without a step.

    :param own: the agent's choice, which ``actions`` may have changed
    :param goes_on: whether the next row is the state that the step led to
    """

    observations: Any
    likeliest: np.ndarray
    own: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    has_step: np.ndarray
    goes_on: np.ndarray


def collect(
    runner: EpisodeRunner,
    components: tuple[str, ...],
    n_steps: int,
    deterministic: bool,
    seed: int,
    bar: tqdm,
) -> Experience:
    space, rng, width = (
        ActionSpace(runner.venv.action_space, None),
        np.random.default_rng(seed),
        runner.venv.num_envs,
    )
    chosen, rates, sums = np.zeros((width, space.size)), np.zeros(width), SumHistory()
    rows: list[tuple] = []

    def steer(_: range, step: int, actions: np.ndarray, __: Any) -> None:
        if step % _STEPS_AT_A_RATE == 0:
            rates[:] = rng.choice(_RATES, width)
        chosen[:] = actions.reshape(width, -1)
        # An episode's first action is changed more often, for tasks that have few steps.
        for lane in np.flatnonzero(rng.random(width) < (rates if step else 0.5)):
            actions[lane] = _changed(space, chosen[lane], rng).reshape(actions.shape[1:])

    runner.finds_stuck, first = False, 0
    while (left := n_steps - len(rows)) > 0:
        episodes, first = range(first, first + width), first + width
        for steps, infos in runner.play(episodes, seed, deterministic, math.ceil(left / width), steer=steer):
            for row, (episode, info) in enumerate(zip(steps.episode.tolist(), infos, strict=True)):
                paid = read_components(info, components, float(steps.reward[row]), sums)
                seen, own = batches.take(steps.observation, row), chosen[episode - episodes.start].copy()
                rows.append(
                    (episode, seen, own, steps.action[row].ravel(), paid, True, not steps.terminated[row])
                )
                if steps.done[row] and not steps.terminated[row]:
                    last = batches.take(steps.next_observation, row)
                    rows.append((episode, last, own, own, np.zeros(len(paid)), False, False))
            bar.update(len(infos))
    _, seen, *columns = zip(*sorted(rows, key=lambda row: row[0]), strict=True)
    observations = batches.concatenate([batches.take(each, None) for each in seen])
    own, actions, rewards, has_step, goes_on = map(np.array, columns)

    def choices(numbers: np.ndarray, is_sampled: bool) -> np.ndarray:
        noise = rng.random((len(numbers), runner.agent.noise_size)) if is_sampled else None
        return runner.agent.decide(batches.take(observations, numbers), noise=noise).actions.reshape(
            -1, space.size
        )

    if len(last_states := np.flatnonzero(~has_step)):
        actions[last_states] = own[last_states] = choices(last_states, not deterministic)
    likeliest = own if deterministic else np.concatenate([choices(part, False) for part in _chunks(len(own))])
    return Experience(observations, likeliest, own, actions, rewards, has_step, goes_on)


def _changed(space: ActionSpace, own: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Mostly with one or two dimensions changed, so that their effects can be told apart."""
    is_any = rng.random() < _ANY_ACTION
    is_changed = is_any | (rng.random(space.size) < 1 / space.size)
    is_changed[rng.integers(space.size)] = True
    if not space.is_continuous:
        new = (own + 1 + np.floor(rng.random(space.size) * space.high)) % (space.high + 1)
    elif is_any:
        new = rng.uniform(space.low, space.high)
    else:
        new = own + _MOVE * (space.high - space.low) * rng.uniform(-1, 1, space.size)
    return np.where(is_changed, new.clip(space.low, space.high), own)


def fit(
    network: ActionNetwork, data: Experience, gamma: float, learning_rate: float, seed: int, bar: tqdm
) -> None:
    rng, rows = np.random.default_rng([seed, 2]), np.flatnonzero(data.has_step)
    # The terms of the action that was taken, and of the agent's own choice.
    both = np.stack([data.actions, data.own], axis=1)
    terms = th.as_tensor(network.terms(data.likeliest[:, None], both), device=network.device)

    def inputs(numbers: np.ndarray) -> Any:
        return network.obs_to_tensor(batches.take(data.observations, numbers))[0]

    if isinstance(network.standardize, Standardize):
        network.standardize.fit(network.features(inputs(rng.choice(rows, _CHUNK))))
    # The first targets are whole returns, with the usual reward kept up where an episode is cut.
    usual = np.broadcast_to(data.rewards[rows].mean(axis=0) / max(1 - gamma, 1e-3), data.rewards.shape)
    targets = _returns(data, np.stack([usual, usual], axis=1), gamma, 1.0, np.ones(len(usual), bool))
    # Each component is learned at about unit size, whatever its units.
    scale = np.sqrt(np.square(targets[rows]).mean(axis=0))
    network.value_scale.copy_(th.as_tensor(scale := np.where(scale > 0, scale, 1.0)))
    is_own = np.isclose(data.actions, data.own).all(axis=1)
    optimizer = th.optim.Adam(network.parameters(), learning_rate, fused=True)
    per_sweep = max(len(rows) // _STEPS_PER_UPDATE, _LEAST_UPDATES) // SWEEPS
    # Changed actions are few, and all that is known of the effects.
    weights = np.where(is_own[rows], 1.0, max(is_own[rows].sum() / max((~is_own[rows]).sum(), 1) / 3, 1))
    for sweep in range(SWEEPS):
        if sweep:
            with th.no_grad():
                parts = [network(inputs(part), terms[part]) for part in _chunks(len(terms))]
            targets = _returns(data, th.cat(parts).numpy(force=True) * scale, gamma, _LAMBDA, is_own)
        wanted = th.as_tensor(targets / scale, dtype=th.float32, device=network.device)
        # The rate falls to nothing, so that the last updates' noise does not stay in the bars.
        optimizer.param_groups[0]["lr"] = learning_rate * (1 - sweep / SWEEPS)
        for numbers in rng.choice(rows, (per_sweep, _BATCH), p=weights / weights.sum()):
            optimizer.zero_grad()
            (network(inputs(numbers), terms[numbers, :1])[:, 0] - wanted[numbers]).square().mean().backward()
            optimizer.step()
        bar.update()


def _returns(
    data: Experience, values: np.ndarray, gamma: float, trace: float, is_own: np.ndarray
) -> np.ndarray:
    """Each row's λ-return. It stops before a changed action, as what follows that is not the agent's doing.

    :param values: (rows, 2, components), of the action that was taken and of the agent's own
    """
    following = np.roll(values[:, 1], -1, axis=0)
    discount, carried = gamma * data.goes_on, trace * np.roll(is_own & data.has_step, -1)
    returns = data.rewards + (discount * (1 - carried))[:, None] * following
    # G[t] += weight[t] * G[t + 1], for all rows at once in strides that double.
    weights, stride = discount * carried, 1
    while weights.any() and stride < len(weights):
        returns[:-stride] += weights[:-stride, None] * returns[stride:]
        weights, stride = np.append(weights[:-stride] * weights[stride:], np.zeros(stride)), 2 * stride
    return returns


def _chunks(count: int) -> list[np.ndarray]:
    return np.array_split(np.arange(count), math.ceil(count / _CHUNK))
