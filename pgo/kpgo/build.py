"""`kpgo build`, from the user's options to the output folder."""

import os
from pathlib import Path
from typing import Any

from kadvise.output.fix_files import fix_files
from klab.cache import content_digest
from klab.compare import CONFIDENCE
from klab.errors import InputError, VerdictError
from klab.machines.emulator import Emulator
from klab.tools import compiler_line
from klab.workload import Job, workload_names
from kpgo import output
from kpgo.advice import advise, measure_advice, require_allowable
from kpgo.compilers import llvm_release, require_same_compiler
from kpgo.methods import METHODS
from kpgo.options import Target, split_weight, training_jobs, validation_jobs
from kpgo.pipeline import optimize
from kpgo.profile import Profile, ProfileRecord
from kpgo.relink import Tracing
from kpgo.report import Report
from kpgo.stored import read_profile
from kpgo.summary import print_summary
from kpgo.training import train
from kpgo.validate import validate


def build_and_validate(options: dict[str, Any]) -> None:
    destination: Path = options["output"]
    profile = read_profile(options["profile"]) if options["profile"] else None
    weighted = training_jobs(options)
    names = [split_weight(text)[0] for text in options["workloads"]]
    trained = {name for job, _ in weighted for name in job.measurement_names}
    if profile:
        options = _for_profile(options, profile)
        built_in = [training for training in profile.trainings if training.workload in workload_names()]
        if not names:
            names = [training.workload for training in built_in]
            trained = {name for training in built_in for name in training.tests or [training.workload]}
    else:
        _require_validation_loads([job for job, _ in weighted])
    target, jobs = Target.of(options), validation_jobs([*names, *options["untrained"]])
    if target.method == "gcc" and options["lto"] not in (None, "none"):
        raise InputError("Linux has no LTO for GCC", "leave --lto out")
    target.require_tools(jobs)
    if options["advise"]:
        require_allowable(options["allow"])
    if profile:
        require_same_compiler(str(options["profile"]), profile.origin.compiler, compiler_line(target.llvm))
    output.claim(destination, options["advise"])
    kbuild, configured = target.configure([symbol for job in jobs for symbol in job.options])
    emulator, consoles = Emulator(kbuild.cache, timeout_seconds=options["timeout"]), dict[str, Path]()
    advised = advise(kbuild, configured.path, jobs, options["allow"]) if options["advise"] else None
    config = advised.config if advised else configured.path
    if not profile:
        profile, consoles = train(METHODS[target.method], kbuild, config, weighted, emulator)
    tracing = (
        Tracing(emulator, skipped="--quick")
        if options["quick"]
        else Tracing.like_training(profile, weighted, emulator)
    )
    build = optimize(kbuild, config, profile, tracing, options["lto"])
    validation = validate(build, emulator, jobs, trained, options["seeds"])
    advice, original = (
        measure_advice(advised, build, emulator, jobs, options["seeds"]) if advised else (None, None)
    )
    failed = [check for check in validation.checks if check.outcome == "failed"]
    report = Report(
        passed=not failed,
        machine=emulator.describe(),
        confidence=CONFIDENCE,
        kernel_version=kbuild.source.version,
        compiler=kbuild.compiler,
        config=Path(target.config.name).name,
        config_changes=configured.changes,
        lto=build.lto,
        layout=build.layout_outcome,
        kcflags=os.environ.get("KCFLAGS", ""),
        profile=ProfileRecord.of(profile, content_digest(build.compiler_input)),
        profile_match=build.match,
        workloads=validation.workloads,
        checks=validation.checks,
        advice=advice,
    )
    output.write(
        destination, build, consoles, validation, report, original, fix_files(advised.fix) if advised else {}
    )
    print_summary(report)
    if failed:
        raise VerdictError(
            "; ".join(check.summary for check in failed),
            f"see {destination / 'report.html'}; the kernel is in {destination / 'rejected'}",
        )
    print(f"\nKernel: {destination / 'optimized/bzImage'}\nReport: {destination / 'report.html'}")


def _require_validation_loads(jobs: list[Job]) -> None:
    """A microbenchmark has no other load, and is validated by the tests that were not trained."""
    for job in jobs:
        if len(job.workload.loads) < 2 and not job.workload.tests:
            raise InputError(f"{job.name} needs a training load and another for validation")


def _for_profile(options: dict[str, Any], profile: Profile) -> dict[str, Any]:
    """The profile decides the method, and the release of LLVM unless one was asked for."""
    if options["method"] not in (None, profile.method):
        made_by = f", from {profile.origin.compiler}" if profile.origin.compiler else ""
        raise InputError(
            f"{options['profile']} is for --method {profile.method}{made_by}", "leave --method out"
        )
    return options | {"method": profile.method, "llvm": options["llvm"] or llvm_release(profile.origin)}
