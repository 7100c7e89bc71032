"""Replays of a command with a kill or a full disk at the steps that change the disk."""

import random
import re
import signal

import fork_server

MIN_STEP_COUNT = 6


class FaultInjector:
    def __init__(self, *, is_exhaustive):
        self._is_exhaustive = is_exhaustive

    def run(self, directory, *arguments, fault=None):
        """Return the exit status, and stdout followed by stderr."""
        result = fork_server.run_command(arguments, directory, fault)
        output = result.stdout + result.stderr
        assert "Traceback" not in output, output
        assert fault or result.returncode == 0, output
        return result.returncode, output

    def inject_at_each_step(self, fault, create_directory, *arguments, skip_limit=12):
        """Yield the directory as each fault leaves it, until the command has no new step.

        In a sample, each replay passes a random number of new steps, below `skip_limit`.
        """
        rng, visited_steps = random.Random(f"{fault} {arguments[:2]}"), []
        while True:
            # The first replay stays under MIN_STEP_COUNT, so that every sample has a fault.
            limit = skip_limit if visited_steps else MIN_STEP_COUNT
            skip_count = 0 if self._is_exhaustive else rng.randrange(limit)
            directory = create_directory()
            request = {"fault": fault, "visited_steps": visited_steps, "skip_count": skip_count}
            status, output = self.run(directory, *arguments, fault=request)
            new_steps = re.findall(r"^STEP (.*)", output, re.M)
            visited_steps += new_steps
            if len(new_steps) <= skip_count:
                assert status == 0, output
                assert len(visited_steps) >= MIN_STEP_COUNT
                return
            assert status in ((-signal.SIGKILL,) if fault == "kill" else (0, 2)), output
            yield directory
