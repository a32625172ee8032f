import pytest
import torch as th
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def _one_thread_per_worker():
    th.set_num_threads(1)
