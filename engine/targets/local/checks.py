"""Checks requests against what this machine has."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpudeck.common.errors import UserError
from gpudeck.common.units import format_size
from gpudeck.engine.jobs.record import Spec
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.scheduling.feasibility import check_gpus, check_host
from gpudeck.engine.scheduling.inputs import Demand
from gpudeck.engine.scheduling.visibility import hides_all, visible_slots
from gpudeck.engine.store.queries import UNFINISHED, Reader
from gpudeck.engine.store.writes import Transaction
from gpudeck.engine.targets.base import SubmitContext
from gpudeck.engine.targets.local.inventory import Inventory, remember_inventory, stored_inventory

if TYPE_CHECKING:
    from gpudeck.engine.model.gpu import GpuReport


class LocalChecker:
    """The `Checker` of jobs for this machine."""

    def __init__(self, context: SubmitContext) -> None:
        self._store, self._settings, self._warn = context.store, context.settings, context.warn
        self._context = context
        self._other_targets_hint = context.other_targets_hint
        self._environment = context.submitter.environment
        self._simulate = self._environment.get("GPUDECK_SIMULATE", "")
        self._inventory: Inventory | None = None
        self._probed: GpuReport | None = None
        self._possible: set[Demand] = set()
        self._needs_gpus = False

    def shares_our_programs(self, options: JobOptions) -> bool:
        return True

    def check(self, spec: Spec, wants_gpu: bool) -> Spec:
        if spec.script:
            from gpudeck.engine.targets.local.scripts import fit_script

            spec = fit_script(spec, self._context)
        options = spec.options
        if options.nodes > 1:
            raise UserError("Only a Slurm target runs a job on several nodes.", key="nodes")
        if options.partition or (options.sbatch and not spec.script):
            self._warn("--partition and --sbatch mean nothing here. Did you mean --target slurm?")
        if options.pack:
            self._warn("--pack means nothing here, where jobs need no allocation.")
        if options.gpus is None:
            spec = spec._replace(options=options.replace(gpus=self._default_gpus(spec, wants_gpu)))
        if spec.options.gpus and spec.visible:
            spec = spec._replace(visible=self._visible_uuids(spec))
        self._check_demand(Demand.of(spec))
        if not self._context.names_target and (hint := self._login_node_hint()):
            self._warn(hint)
        return spec

    def gpu_memory(self, spec: Spec) -> int | None:
        demand = Demand.of(spec)
        sizes = [slot.total for slot in self._known().slots if slot.total and demand.accepts(slot)]
        return spec.options.gpu_memory or max(sizes, default=None)

    def _default_gpus(self, spec: Spec, wants_gpu: bool) -> int:
        options = spec.options
        if options.gpu_memory or options.gpu_type or options.gpu_ids:
            return 1
        if not wants_gpu:
            return 0
        # Any other conflict is refused, since a script would quietly fall back to the CPU.
        unwanted = self._settings.gpus == () or (
            spec.visible is not None and hides_all(spec.visible)
        )
        return int(not unwanted and self._known().has_gpus)

    def _visible_uuids(self, spec: Spec) -> tuple[str, ...] | None:
        """Return the GPUs that the submitter's CUDA_VISIBLE_DEVICES means."""
        words, name = spec.visible or (), "CUDA_DEVICE_ORDER"
        by_bus = spec.options.variables().get(name, self._environment.get(name)) == "PCI_BUS_ID"
        found = visible_slots(words, self._known().slots, by_bus)
        if len(found) < len(words) and not self._probed:  # the machine may have changed
            found = visible_slots(words, self._probe().slots, by_bus)
        if not (slots := self._known().slots):
            return words
        if found != visible_slots(words, slots, by_bus=True):
            gpus = ", ".join(f"GPU {slot.label} ({slot.name})" for slot in found)
            self._warn(
                f"CUDA counts the fastest card first, so CUDA_VISIBLE_DEVICES means {gpus}. "
                "--gpu-ids takes the numbers that `gpudeck gpus` prints."
            )
        return tuple(slot.uuid for slot in found)

    def _check_demand(self, demand: Demand) -> None:
        if demand in self._possible:
            return
        if not demand.gpus and (demand.gpu_memory or demand.gpu_type or demand.gpu_ids):
            raise UserError("With --gpus 0, the other GPU options mean nothing.", key="gpus")
        if demand.cpus or demand.memory:
            from gpudeck.common.memory import system_memory
            from gpudeck.engine.probes.limits import usable_cpus

            memory = system_memory()
            check_host(demand, usable_cpus(), memory.total)
            if demand.memory > memory.available:
                self._warn(
                    f"The job waits for its RAM: {format_size(memory.available)} is free now."
                )
        if demand.gpus:
            self._needs_gpus = True
            try:
                self._check_gpus(demand, self._known())
            except UserError:
                if self._probed:
                    raise
                self._check_gpus(demand, self._probe())  # the machine may have changed
        self._possible.add(demand)

    def admit(self, store: Transaction) -> None:
        """Have the daemon use the GPUs, real or simulated, that the jobs were checked against."""
        current = store.fact("simulate")
        if current is not None and current != self._simulate:
            if not (self._needs_gpus or self._probed):
                return
            if store.any(UNFINISHED):
                if not self._needs_gpus:
                    return
                fix = f"Set GPUDECK_SIMULATE={current}" if current else "Unset GPUDECK_SIMULATE"
                raise UserError(
                    f"This deck has unfinished jobs on {'simulated' if current else 'real'} GPUs. "
                    f"{fix} to join them, or use another GPUDECK_HOME."
                )
        if current != self._simulate:
            if self._simulate:
                from gpudeck.engine.probes.gpus import simulated_gpus

                simulated_gpus(self._simulate)  # the daemon could only complain of a mistake
            store.set_fact("simulate", self._simulate)
            store.set_fact("inventory", None)
        if self._probed:
            remember_inventory(store, self._probed)

    def _check_gpus(self, demand: Demand, inventory: Inventory) -> None:
        if inventory.broken and not inventory.slots:
            self._warn(f"{inventory.problem} The job will wait for that, unless it has --gpus 0.")
        else:
            problem = inventory.problem
            if not inventory.slots and (hint := self._login_node_hint()):
                problem = f"{problem} {hint}"
            check_gpus(demand, inventory.slots, self._settings.gpus, problem)

    def _login_node_hint(self) -> str | None:
        """Return where else jobs could run, if this machine has no GPUs."""
        hint = self._other_targets_hint()
        return hint if hint and not self._known().has_gpus else None

    def _known(self) -> Inventory:
        self._inventory = self._inventory or self._store.read(self._stored) or self._probe()
        return self._inventory

    def _stored(self, store: Reader, *, however_old: bool = False) -> Inventory | None:
        same = store.fact("simulate", "") == self._simulate
        return stored_inventory(store, however_old=however_old) if same else None

    def _probe(self) -> Inventory:
        from gpudeck.engine.probes.gpus import START_TIMEOUT, WAKE_TIMEOUT, GpuProbe

        known = self._store.read(lambda store: self._stored(store, however_old=True))
        # With nothing to fall back on, giving up early would run the job without a GPU.
        probe = GpuProbe(self._simulate, patience=START_TIMEOUT if known else WAKE_TIMEOUT)
        try:
            self._probed = probe.sample()
        finally:
            probe.close()
        self._inventory = Inventory.of(self._probed)
        still_there = self._probed.broken or self._store.read(self._stored)
        if known and known.slots and still_there and not self._inventory.slots:
            self._inventory = known
        return self._inventory
