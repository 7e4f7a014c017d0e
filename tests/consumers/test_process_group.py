import signal
import subprocess
import sys

from tests.consumers.conftest import is_running
from tests.support.waiting import wait_until

# The program inherits the ignoring of SIGTERM, so only its guard can end it.
OWNER = """
import os, signal, subprocess
from consumers.pools.process_group import ProcessGroup

def ignore():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)

group = ProcessGroup(["sleep", "60"], preexec_fn=ignore, stdout=subprocess.DEVNULL)
group.send_signal(signal.SIGTERM)
print(group.process.pid, flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_group_dies_with_its_owner_even_if_signalled_as_it_starts():
    owner = subprocess.run([sys.executable, "-c", OWNER], stdout=subprocess.PIPE, text=True)
    assert owner.returncode == -signal.SIGKILL
    wait_until(lambda: not is_running(int(owner.stdout)))
