import os
import subprocess
import sys

# Prints the page faults of ten steps that each fill and free 100 MB.
STEPS = """
import resource
from gpudeck.backends.train.allocator import keep_freed_memory
keep_freed_memory()
def faults_after(steps):
    for _ in range(steps):
        [b"x" * 500_000 for _ in range(200)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
before = faults_after(2)
print(faults_after(10) - before)
"""


def faults(**environment):
    command = [sys.executable, "-c", STEPS]
    return int(subprocess.check_output(command, env=os.environ | environment))


def test_steps_reuse_their_memory_unless_the_user_tuned_the_allocator():
    assert faults() * 10 < faults(MALLOC_TRIM_THRESHOLD_="131072")
