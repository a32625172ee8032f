"""Train a team on simple_spread, and ask who earns its reward."""

from mpe2 import simple_spread_v4

from sb3_xrl import ShapleyExplainer, train_team

# With PPO's defaults, a training this short leaves the team worse than one that stands still.
SETTINGS = {"gamma": 0.9, "learning_rate": 1e-3, "batch_size": 256, "n_epochs": 4}


def main(timesteps=200_000, n_episodes=20):
    model = train_team(simple_spread_v4.parallel_env(), timesteps, seed=0, progress_bar=True, **SETTINGS)
    team = ShapleyExplainer(simple_spread_v4.parallel_env(), model)

    observations, _ = team.reset(seed=0)
    for _ in range(5):
        actions = {agent: model.predict(observations[agent], deterministic=True)[0] for agent in team.agents}
        observations, *_ = team.step(actions)
    print("From step 5 on:", team.explain().values.round(2))

    overall = team.explain_global(n_episodes)
    for player, value, margin in zip(overall.players, overall.values, overall.margin, strict=True):
        print(f"{player}: {value:.2f} ± {margin:.2f}")
    overall.save("team_credit.npz")
    return overall


if __name__ == "__main__":
    main()
