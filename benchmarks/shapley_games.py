"""Stochastic games for the estimator benchmark, as arrays. Equal seeds give equal luck."""

import numpy as np

from sb3_xrl.estimators import Payoffs
from sb3_xrl.utils.noise import mix, uniform

MOVES = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]], dtype=float)


class Chase:
    """Predators of unequal speed chase a prey that flees, or moves at random. An absent predator stands still.

    With ``ends_at_catch`` the return is 10 for the catch, less 0.1 times the nearest distance at each step.
    Without, every touch pays 10 and play goes on, as in simple_tag. One move in five is a slip, at random.
    Tagging a random prey is additive, with no coalition mattering: the hardest case in which to beat Algorithm 1.
    """

    def __init__(self, n_players, layout, ends_at_catch, prey_flees=False, steps=25):
        rng = np.random.default_rng([n_players, layout])
        self.n_players, self.ends_at_catch, self.steps = n_players, ends_at_catch, steps
        self.prey_flees = prey_flees
        self.start = rng.uniform(-1, 1, (n_players + 1, 2))
        self.push = np.append(rng.uniform(0.15, 0.3, n_players), 0.4)[:, None]

    def __call__(self, request):
        moving = np.column_stack([request.coalitions, np.ones(len(request.seeds), dtype=bool)])[..., None]
        position = np.tile(self.start, (len(moving), 1, 1))
        velocity = np.zeros_like(position)
        payoff, running = np.zeros(len(moving)), np.ones(len(moving), dtype=bool)
        slip = np.append(np.full(self.n_players, 0.2), 0.2 if self.prey_flees else 1.0)
        for step in range(self.steps):
            luck = uniform(mix(request.seeds, step), self.n_players + 1) / slip
            heading = position[:, -1:] - position
            # The prey heads away from predators, the near ones above all, and back towards the centre.
            threat = heading[:, :-1] / np.square(heading[:, :-1]).sum(axis=2, keepdims=True)
            heading[:, -1] = threat.mean(axis=1) - position[:, -1]
            greedy = (heading @ MOVES.T).argmax(axis=2)
            moves = MOVES[np.where(luck < 1, (luck * 5).astype(int), greedy)]
            velocity = 0.75 * velocity + self.push * moves * moving
            position += 0.1 * velocity
            distance = np.linalg.norm(position[:, :-1] - position[:, -1:], axis=2)
            touches = (distance < 0.125).sum(axis=1)
            if self.ends_at_catch:
                payoff += running * (10 * (touches > 0) - 0.1 * distance.min(axis=1))
                running &= touches == 0
            else:
                payoff += 10 * touches
        return Payoffs(payoff[:, None], np.ones(len(payoff), dtype=bool))
