"""Takes an attempt's stacks, on request and before a stalled job is stopped."""

from __future__ import annotations

from contextlib import suppress

from gpudeck.engine.jobs import stack_files
from gpudeck.engine.jobs.folder import AttemptFolder
from gpudeck.engine.model.stack import Stack
from gpudeck.engine.probes import stacks
from gpudeck.engine.probes.processes import Process
from gpudeck.engine.supervisor.site import Site
from gpudeck.engine.supervisor.worker_thread import WorkerThread

_PATIENCE = 45.0  # a stalled job is stopped after this, with its stacks or without


class StackTaker:
    """Reads stacks in a thread, as a process that is stuck in the kernel can hold a reader up."""

    def __init__(self, site: Site, folder: AttemptFolder) -> None:
        self.at_stall: list[Stack] = []
        self._site, self._folder = site, folder
        self._thread = WorkerThread()

    def answer(self, members: list[Process]) -> None:
        """Begin to answer the request for stacks, unless that is under way."""

        def take() -> None:
            try:
                found = self._with_other_nodes(self._here(members))
                stack_files.write_stacks(self._folder, stack_files.ANSWER, found)
            finally:
                with suppress(OSError):
                    self._folder.request(stack_files.REQUEST, wanted=False)

        if not self._thread.busy:
            self._thread.start(take)

    def save(self, members: list[Process]) -> None:
        """Keep the stacks of a job that is about to be stopped."""

        def take() -> None:
            self.at_stall = self._here(members)  # these stand if the others take too long
            self.at_stall = self._with_other_nodes(self.at_stall)

        self._thread.start(take)
        self._thread.wait(_PATIENCE)
        stack_files.write_stacks(self._folder, stack_files.AT_STALL, self.at_stall)

    def _here(self, members: list[Process]) -> list[Stack]:
        pids, token = [member.pid for member in members], self._site.record.attempt.token
        return stacks.stacks_of(stacks.job_processes(pids, token))

    def _with_other_nodes(self, here: list[Stack]) -> list[Stack]:
        return stacks.each_once([*here, *self._site.stacks_on_other_nodes()])
