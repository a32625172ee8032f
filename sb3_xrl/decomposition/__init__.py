"""Why this action: value functions with one head per reward component."""

from sb3_xrl.decomposition.action_critic import ActionCritic
from sb3_xrl.decomposition.buffers import ComponentReplayBuffer, DictComponentReplayBuffer
from sb3_xrl.decomposition.critic import DecomposedCritic, decompose
from sb3_xrl.decomposition.faithfulness import check_decomposition
from sb3_xrl.decomposition.policies import RDCnnPolicy, RDMlpPolicy, RDMultiInputPolicy
from sb3_xrl.decomposition.rddqn import RDDQN

__all__ = [
    "RDDQN",
    "ActionCritic",
    "ComponentReplayBuffer",
    "DecomposedCritic",
    "DictComponentReplayBuffer",
    "RDCnnPolicy",
    "RDMlpPolicy",
    "RDMultiInputPolicy",
    "check_decomposition",
    "decompose",
]
