import signal
import subprocess
import sys

PROGRAM = """
import signal, threading
from dispatcher.process.signals import serve_until_signalled

def signal_this_thread():
    signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
    threading.Event().wait()

serve_until_signalled(signal_this_thread, graceful=signal_this_thread)
"""


def test_signals_that_reach_other_threads_stop_a_command_that_is_blocked():
    ended = subprocess.run([sys.executable, "-c", PROGRAM], timeout=60, capture_output=True)
    assert ended.returncode == 128 + signal.SIGTERM
