"""Brings a profile that an earlier release stored up to today's format."""

import re

from msgspec.structs import replace

from klab.guest.workload import load_job, workload_names
from klab.machines.hardware import MOST_VCPUS, Hardware
from kpgo.profile.model import VERSION, Profile, Training


def from_version_1(profile: Profile) -> Profile:
    """Version 1 described each training's machine and load only as text, so derive the fields from it."""
    return replace(profile, kpgo_profile=VERSION, trainings=list(map(_with_fields, profile.trainings)))


def _with_fields(training: Training) -> Training:
    name, machine = training.workload, training.machine
    if "(TCG)" not in machine and machine != "the emulator":
        return training
    vcpus = re.search(r"\b([1-9]\d?) vCPUs", machine)
    hardware = Hardware(
        min(int(vcpus[1]), MOST_VCPUS) if vcpus else 1,
        disk="virtio disk" in machine,
        net="virtio-net" in machine,
    )
    # A user's own workload may have the name of one of ours.
    built_in = name in workload_names() and load_job(name, "training").load.description == training.load
    return replace(training, hardware=hardware, built_in=built_in)
