"""Whether new episodes can begin from copies of the live environment, which hold every change that was made to it."""

from __future__ import annotations

import copy
from typing import Any

from sb3_xrl.rewind.capture import CannotCapture, Capture, Copier
from sb3_xrl.rewind.record import Mismatch, follow
from sb3_xrl.rewind.snapshots import Start, make_scratch
from sb3_xrl.rollouts.engine import RolloutEngine
from sb3_xrl.shapley.episodes import Episode, RestoreMethod


def truer_maker(
    engine: RolloutEngine, live: Any, has_edits: bool, seed: int, options: dict | None
) -> Copier | None:
    """A maker of copies of ``live``, if the engine's own environments may lack a change; else None.

    A copy also holds what episodes have left behind. So it serves only if a reset clears that, which is tried by
    playing one episode twice.
    """
    try:
        copier = Copier(Capture(live))
    except CannotCapture:
        return None
    global_rngs, episode, bench = engine.bench.global_rngs, Episode(), engine.bench

    def begin(env: Any) -> tuple[Any, bytes]:
        global_rngs.reseed_all(seed)
        start = Start(seed, copy.deepcopy(options), make=lambda: env, scramble=True)
        simulation = start.prepare(None, bench)
        return simulation, start.record(simulation, global_rngs)[0].digest

    def repeats(env: Any) -> bool:
        try:
            simulation, digest = begin(env)
            follow(simulation, episode.transitions, global_rngs)
        except Mismatch:
            return False
        return digest == first

    with engine.isolated():
        simulation, first = begin(scratch := make_scratch(bench.make))
        for _ in episode.play(engine, simulation, engine.team.first_memory(), seed, RestoreMethod("replay")):
            pass
        return copier if (has_edits or not repeats(copier())) and repeats(scratch) else None
