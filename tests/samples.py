"""Results made from plain numbers, with awkward names."""

import dataclasses

import numpy as np

from sb3_xrl import (
    Clip,
    Counterfactual,
    Decomposition,
    Faithfulness,
    ShapleyValues,
    Summary,
    TeamClip,
    TeamSummary,
    WhatIf,
)
from sb3_xrl.decomposition import calibration
from sb3_xrl.results import (
    Attribution,
    Comparison,
    Diagnosis,
    Failure,
    Finding,
    Future,
    Outcomes,
    PatchedImage,
)

MARKUP = "<b>a_$x$</b>"
AWKWARD = (
    MARKUP,
    "_hidden",
    '</script>"&amp;',
    "скорость",
    "a very long name that goes on " * 3 + "and ends",
)


def names(count, prefix):
    return (*AWKWARD, *(f"{prefix} {index}" for index in range(count)))[:count]


def decomposition(n_actions=3, n_components=3, batch=()):
    values = np.random.default_rng(0).normal(size=(*batch, n_actions, n_components)).astype(np.float32)
    return Decomposition(
        q_values=values,
        components=names(n_components, "component"),
        action_names=names(n_actions, "action"),
        action=values.sum(axis=-1).argmax(axis=-1),
        settings={"gamma": 0.9},
    )


def summary(n_actions=3, n_components=3, size=(31, 45)):
    """Two clips of four steps at two frames a step. A frame's grey level is 20 times its index."""
    why = decomposition(n_actions, n_components, (4,))
    frames = np.broadcast_to(20 * np.arange(9, dtype=np.uint8)[:, None, None, None], (9, *size, 3))
    clips = [
        Clip(
            episode=episode,
            step=12,
            importance=3.0 - episode,
            observation={"x": np.arange(2.0), "y": np.array(1)},
            action=int(why.action[2]),
            first_step=10,
            step_labels=tuple(why.action_names[action] for action in why.action),
            step_importance=[1.0, np.nan, 3.0 - episode, 0.5],
            step_decompositions=why,
            frames=frames,
            step_frames=[0, 2, 4, 6],
            fps=8.0,
        )
        for episode in range(2)
    ]
    return Summary(
        clips=clips,
        method="highlights",
        measure=MARKUP,
        selection="offline",
        n_episodes=2,
        n_states=40,
        settings={"seed": 123},
    )


def what_if(n_actions=3, n_components=3, size=(31, 45)):
    """The first alternative's first component is clear, and far from what was expected."""
    rng, shape = np.random.default_rng(0), (n_actions, n_components)
    difference = rng.normal(0, 0.1, shape)
    difference[0, 0] = 5
    found = WhatIf(
        action="own",
        action_names=names(n_actions, "action"),
        components=names(n_components, "component"),
        actions=np.arange(n_actions),
        available=np.ones(n_actions, bool),
        difference=difference,
        margin=np.full(shape, 0.5),
        total_margin=np.full(n_actions, 0.7),
        strictness=np.full(n_actions, 1.4),
        own_return=np.ones(n_components),
        risk=np.zeros(n_actions),
        own_risk=0.0,
        risk_margin=np.zeros(n_actions),
        hold=1,
        exact=False,
        n_futures=np.full(n_actions, 12),
        n_steps=400,
        expected=np.zeros(shape),
        beyond_limit=np.zeros(shape),
    )

    def future(n_steps, channel, ending):
        """A frame's level in one colour is 100, and 30 more for each step."""
        frames = np.zeros((n_steps + 1, *size, 3), np.uint8)
        frames[..., channel] = 100 + 30 * np.arange(n_steps + 1)[:, None, None]
        rewards = np.tile(np.arange(n_components) - 0.5, (n_steps, 1))
        return Future(
            step_labels=(MARKUP,) * n_steps,
            rewards=rewards,
            ending=ending,
            frames=frames,
            frame_times=range(n_steps + 1),
        )

    futures = {"real": future(4, 1, ""), "other": future(2, 0, "terminated")}
    clip = Counterfactual(**futures, contrast=found.why_not(0), step=12, steps_per_second=4.0)
    return dataclasses.replace(found, counterfactual=clip)


def measured_summary():
    plain, found = summary(), what_if()
    measured = {
        "what_if": dataclasses.replace(found, counterfactual=None),
        "counterfactual": found.counterfactual,
        "attribution": attribution()[0],
    }
    return dataclasses.replace(plain, clips=[dataclasses.replace(plain.clips[0], **measured), plain.clips[1]])


def outcomes(count=12, failed=None, n_components=3, shift=0.0):
    parts = np.random.default_rng(0).normal(1 + shift, 1, (count, n_components))
    return Outcomes(
        seeds=np.arange(count),
        returns=parts.sum(axis=1),
        lengths=np.full(count, 20),
        endings=("truncated",) * count,
        failed=np.arange(count) % 5 == 1 if failed is None else failed,
        failure_rule="failure",
        components=names(n_components, "component"),
        component_returns=parts,
        return_margin=0.9,
        length_margin=0.0,
        component_margin=np.full(n_components, 0.5),
        action_names=names(3, "action"),
        action_shares=[0.7, 0.3, 0],
    )


def failures():
    plain = measured_summary()
    risk = {0: 0.25, 12: 1.0, 15: 1.0}
    failure = Failure(
        kind="fails", step=15, episode_return=-3.0, verdict="avoidable", risk=risk, rescue=MARKUP
    )
    clips = [dataclasses.replace(plain.clips[0], failure=failure).ranked_by(1.0)]
    return dataclasses.replace(plain, clips=clips, method="failures", outcomes=outcomes())


def comparison():
    plain = measured_summary()
    clips = [dataclasses.replace(plain.clips[0], agent=MARKUP).ranked_by(5.0)]
    return Comparison(
        outcomes={MARKUP: outcomes(), AWKWARD[2]: outcomes(shift=1.0)},
        components=names(3, "component"),
        difference=np.ones(3),
        margin=[0.1, 0.1, 2.0],
        total_margin=1.0,
        strictness=1.3,
        failure_difference=0.0,
        failure_margin=0.0,
        summary=dataclasses.replace(plain, clips=clips, method="disagreements"),
    )


def attribution(n_states=4, n_features=6, n_components=3, image=False):
    """For given states. With an image, its four patches are the last features."""
    rng = np.random.default_rng(0)
    parts = (
        rng.normal(size=(n_states, n_features, 3, n_components)) / (1 + np.arange(n_features))[:, None, None]
    )
    patches = n_features - 4 + np.arange(4).reshape(2, 2).repeat(8, axis=0).repeat(12, axis=1)
    frames = rng.integers(256, size=(n_states, 16, 24, 3), dtype=np.uint8)
    return Attribution(
        features=names(n_features, "feature"),
        outputs=names(3, "action"),
        explains="value",
        values=parts.sum(axis=-1),
        stderr=np.full(parts.shape[:-1], 0.05),
        baseline=np.zeros((n_states, 3)),
        feature_values=rng.normal(size=(n_states, n_features)),
        actions=parts.sum(axis=(1, 3)).argmax(axis=1),
        difference_stderr=np.full(parts.shape[:-1], 0.07),
        components=names(n_components, "component"),
        component_values=parts,
        component_stderr=np.full(parts.shape, 0.05),
        images={MARKUP: PatchedImage(frames=frames, patches=patches)} if image else {},
    )


def global_attribution(n_features=6, n_components=3, image=False):
    """The first feature is clearly worth return, and the last was not played."""
    states = attribution(20, n_features, n_components, image)
    lost = np.random.default_rng(0).normal(0, 0.1, (n_features, n_components))
    lost[0], lost[-1] = 2.0, np.nan
    return Attribution(
        features=states.features,
        outputs=states.outputs,
        explains=states.explains,
        values=states.influence,
        stderr=0.1 * states.influence,
        components=states.components,
        return_lost=lost.sum(axis=1),
        return_margin=np.where(np.isnan(lost[:, 0]), np.nan, 0.6),
        strictness=np.full(n_features, 1.4),
        component_lost=lost,
        component_margin=np.where(np.isnan(lost), np.nan, 0.4),
        n_episodes=20 * ~np.isnan(lost[:, 0]),
        mean_return=8.0,
        blind_lost=(7.5, 0.8),
        is_constant=np.zeros(n_features, bool),
        states=states,
    )


def diagnosis():
    results = outcomes(), global_attribution(), failures(), measured_summary(), comparison()
    findings = [
        Finding(
            kind="sample",
            topic=f"Topic {index}",
            text=f"What result {index} shows about {AWKWARD[index]}: 1.5 ± 0.2.",
            weight=1 / (1 + index),
            subject=AWKWARD[index],
            is_alarm=index == 0,
            is_caveat=index == 3,
            agent=MARKUP,
            evidence=index,
        )
        for index in range(len(results))
    ]
    return Diagnosis(agent=MARKUP, findings=findings, results=results, notes=[f"{MARKUP} is unmeasured."])


def faithfulness(n_components=3, offset=0.0):
    rng, episode = np.random.default_rng(0), np.repeat(np.arange(20), 10)
    truth = rng.normal(3, 1, (200, n_components))
    predicted, realised = truth + offset, truth + rng.normal(0, 0.3, truth.shape)
    statistics = calibration.compare(predicted, realised, episode, 0.0, 0.2)
    statistics |= calibration.compare_differences(predicted - 3, realised - 3, 0 * truth)
    components = names(n_components, "component")
    return Faithfulness(
        components=components,
        predicted=predicted,
        realised=realised,
        episode=episode,
        tail_weight=0.0,
        **statistics,
    )


def credit(scope="global", n_players=3, n_components=3):
    steps = (6,) if scope == "episode" else ()
    parts = np.random.default_rng(0).normal(0.5, 1, (*steps, n_players, n_components))
    video = {"frames": summary().clips[0].frames[:7], "fps": 4.0} if steps else {}
    return ShapleyValues(
        players=names(n_players, "agent"),
        scope=scope,
        values=parts.sum(axis=-1),
        stderr=np.full(parts.shape[:-1], 0.1),
        baseline=np.zeros(steps),
        total=parts.sum(axis=(-1, -2)),
        n_rollouts=64,
        exact=False,
        components=names(n_components, "component"),
        component_values=parts,
        component_stderr=np.full(parts.shape, 0.1),
        **video,
    )


def paired_credit(scope="global", n_players=3):
    """With interactions: the first two need each other, and the last can stand in for the first."""
    plain = credit(scope, n_players)
    pairs = np.full((n_players, n_players), 0.05) * ~np.eye(n_players, dtype=bool)
    pairs[[0, 1], [1, 0]], pairs[[0, -1], [-1, 0]] = 1.5, -0.8
    pairs = np.broadcast_to(pairs, (*plain.values.shape, n_players))
    return dataclasses.replace(
        plain,
        agents=("bystander", *plain.players),
        n_steps=4000,
        interactions=pairs,
        interaction_stderr=0.1 * (pairs != 0),
        interaction_margin=0.2 * (pairs != 0),
        interaction_clear=np.abs(pairs) > 0.3,
    )


def credit_at_chosen_steps():
    """Six of an episode's eight steps."""
    return dataclasses.replace(
        paired_credit("episode"),
        steps=[0, 1, 2, 3, 5, 7],
        rewards=np.arange(8.0),
        frames=summary().clips[0].frames,
    )


def team_summary(n_players=3):
    shares, frames = paired_credit("state", n_players), summary().clips[0].frames
    clips = [
        TeamClip(
            seed=7 + step,
            step=step,
            hold=3,
            credit=shares,
            stake_margin=margin,
            first_step=step - 2,
            rewards=np.arange(8.0),
            frames=frames,
            fps=4.0,
        )
        for step, margin in ((4, 0.3), (20, 99.0))
    ]
    return TeamSummary(clips=tuple(clips), n_episodes=5, n_candidates=40, n_steps=9000)


TEAM_KINDS = {
    "interactions": paired_credit,
    "chosen steps": credit_at_chosen_steps,
    "team summary": team_summary,
    "team clip": lambda: team_summary().clips[0],
}
FORMAT_1_KINDS = {
    "decomposition": decomposition,
    "contrast": lambda: decomposition().why_not(0),
    "faithfulness": faithfulness,
    "summary": summary,
    "clip": lambda: summary().clips[0],
    "global": credit,
    "episode": lambda: credit("episode"),
}
MEASURED_KINDS = {
    "what_if": what_if,
    "measured contrast": lambda: what_if().why_not(0),
    "counterfactual": lambda: what_if().counterfactual,
    "measured summary": measured_summary,
    "outcomes": outcomes,
    "failures": failures,
    "comparison": comparison,
}
INPUT_KINDS = {
    "attribution": attribution,
    "global attribution": global_attribution,
    "image attribution": lambda: global_attribution(image=True),
    "diagnosis": diagnosis,
}
EVERY_KIND = FORMAT_1_KINDS | MEASURED_KINDS
