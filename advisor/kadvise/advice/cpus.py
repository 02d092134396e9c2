"""Narrows down which of the CPUs in the rules' `[cpus]` table a machine has."""

from kadvise.evidence.model import Activity, Cpu
from kadvise.rules.load import RuleSet, require_known
from kadvise.rules.model import CpuPreset


def named_cpu(rules: RuleSet, name: str) -> str:
    """The key in `[cpus]` for what a user typed, such as "Zen 3" or "graviton4"."""
    keys = {_squeezed(word): key for key, cpu in rules.cpus.items() for word in (key, *cpu.also)}
    if _squeezed(name) not in keys:
        require_known("CPU", [name], rules.cpus, otherwise=f"choose from {', '.join(rules.cpus)}")
    return keys[_squeezed(name)]


def possible_cpus(
    rules: RuleSet, named: str | None, cpu: Cpu | None, workload: Activity | None
) -> tuple[dict[str, CpuPreset], str]:
    """The CPUs that the evidence leaves, or none if it says nothing, and a phrase that says why."""
    if named:
        return {named: rules.cpus[named]}, "as --cpu says"
    if cpu and cpu.vendor:
        return {key: known for key, known in rules.cpus.items() if _is(cpu, known)}, "by its model number"
    samples = workload.samples if workload else None
    shown = {key: known for key, known in rules.cpus.items() if samples and samples.share(known.shown_by)}
    return shown, "since the samples show a mitigation that only those need"


def _is(cpu: Cpu, known: CpuPreset) -> bool:
    same_family = (cpu.vendor, cpu.family) == (known.vendor, known.family)
    return same_family and (not known.models or cpu.model in known.models)


def _squeezed(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
