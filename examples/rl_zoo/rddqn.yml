sb3_xrl/Highway-v0:
  # For highway-v0's own reward: env_wrapper: sb3_xrl.RewardComponents
  env_wrapper:
    - sb3_xrl.envs.highway.DriverReward:
        driver: Good Citizen
    # RL Zoo's own Monitor lies inside these wrappers, so its CSV files hold the road's reward. This one makes
    # the logs, the evaluations and the choice of best_model.zip go by the driver's.
    - stable_baselines3.common.monitor.Monitor
  policy: RDMlpPolicy
  n_envs: 8
  n_timesteps: !!float 1e5
  gamma: 0.8
  learning_rate: lin_1e-3
  buffer_size: 100000
  batch_size: 128
  train_freq: 1
  target_update_interval: 400
  exploration_fraction: 0.3
  policy_kwargs: "dict(net_arch=[256, 256])"
