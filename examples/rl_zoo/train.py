"""RL Zoo's own training script, with RDDQN among its algorithms.

python train.py --algo rddqn --env sb3_xrl/Highway-v0 --gym-packages sb3_xrl.envs --conf-file rddqn.yml
sb3-xrl explain logs/rddqn/sb3_xrl-Highway-v0_1
"""

import rl_zoo3
from rl_zoo3.train import train

from sb3_xrl import RDDQN

rl_zoo3.ALGOS["rddqn"] = RDDQN

if __name__ == "__main__":
    train()
