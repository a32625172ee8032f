import threading

from tqdm import tqdm

# tqdm's own lock is shared with forked children. One that a test kills while it holds the lock hangs this process.
tqdm.set_lock(threading.RLock())
