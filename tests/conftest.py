import gc
import threading

import pytest
import torch as th
from hypothesis import settings
from tqdm import tqdm

# tqdm's own lock is shared with forked children. One that a test kills while it holds the lock hangs this process.
tqdm.set_lock(threading.RLock())

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def _one_thread_per_worker():
    th.set_num_threads(1)
    gc.freeze()  # or each full collection would walk all that the tests import
