"""The library's messages, which name Python arguments, with the command's options in their place."""

import re

_REWORDINGS = {
    r"\x1b\[\d+m|WARN: ": "",
    r"\bframes=False": "--no-frames",
    r"\bframes=True shows the traceback": "--frames with SB3_XRL_TRACEBACK=1 shows the traceback",
    r"\bframes=True": "--frames",
    r"\bleave frames out": "leave out --frames",
    r'\bremainder="(\w+)"': r"--remainder \1",
    r"\bweights= and names= are": "--weight is",
    r"\bweights= and names=|(?<=leave out )weights=": "--weight",
    r"^total_timesteps must": "--critic-steps must",
    r"^n_episodes must": "--episodes must",
    r"\balgorithm=": "--algo",
    r"\bfailure= gives": "--failure gives",
    r"\bdeterministic=False": "--no-deterministic",
    r"^features has": "--feature-name gives",
    r"Give it those of training with RewardComponents": "Give the --component and --remainder options of training",
    r"^importance=": "--importance ",
    r"(?<=[Pp]ass )max_steps=": "--max-steps",
    r"\bstep_budget=": "--step-budget ",
    r"\bstep_budget\b": "--step-budget",
    r'\bpass stride="auto" or a few steps=': "leave out --stride",
    r"\bwith players=, or use more cores with n_jobs=": "with --group, or use more cores with --n-jobs",
    r"\bpass a larger max_steps where the call takes one": "pass a larger --max-steps",
    r"\bPass absent=: that action, .*": "Pass --absent with that action, random or teammate.",
    r"(?s)((OpenGL|gladLoadGL).*)": r"\1 Without a display, MuJoCo draws with OSMesa or EGL: install one "
    "(apt install libosmesa6), or pass --no-frames.",
}


def reworded(message: str) -> str:
    for pattern, replacement in _REWORDINGS.items():
        message = re.sub(pattern, replacement, message)
    return message
