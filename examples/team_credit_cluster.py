"""Shapley values on a Dask cluster, in a run that can be stopped and resumed. Needs sb3_xrl[dask]."""

import joblib
from dask.distributed import Client, LocalCluster
from mpe2 import simple_spread_v4

from sb3_xrl import ShapleyExplainer, train_team

# With PPO's defaults, a training this short leaves the team worse than one that stands still.
SETTINGS = {"gamma": 0.9, "learning_rate": 1e-3, "batch_size": 256, "n_epochs": 4}


def main(timesteps=200_000, n_episodes=200):
    model = train_team(simple_spread_v4.parallel_env(), timesteps, seed=0, progress_bar=True, **SETTINGS)
    team = ShapleyExplainer(simple_spread_v4.parallel_env(), model, deterministic=False)

    # For a cluster of your own, give Client its scheduler's address. Workers need the same packages.
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster), joblib.parallel_config(backend="dask"):
        result = team.explain_global(n_episodes, states="initial", checkpoint="team_credit.checkpoint")
    print(dict(zip(result.players, result.values.round(2).tolist(), strict=True)))
    result.save("team_credit.npz")
    return result


if __name__ == "__main__":
    main()
