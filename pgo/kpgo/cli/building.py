"""`kpgo build` and `kpgo check`: a request becomes a plan, and the plan's results a report."""

from pathlib import Path

import click

from klab.core import progress
from klab.core.cache import Cache
from klab.core.outputs import OutputFolder
from klab.core.steps import execute
from klab.errors import InputError, VerdictError
from klab.guest.workload import workload_names
from klab.kernel.built import Kernel
from klab.kernel.config import parse_config
from klab.machines.emulator import Emulator
from klab.pages.text import write_text
from klab.pages.write import print_page
from kpgo.pipeline.plan import BuildPlan, plan_build
from kpgo.pipeline.request import BuildRequest
from kpgo.profile.stored import profile_at, read_profile
from kpgo.report.assemble import report_of
from kpgo.report.build_page import plan_page, report_page
from kpgo.ship import output
from kpgo.validate.limits import Limits


def build(request: BuildRequest, folder: Path | None) -> None:
    """Without a folder, this is a dry run."""
    profile = read_profile(request.profile) if request.profile else None
    claimed = _claim(folder, request)
    plan = plan_build(request, profile, _machine(request))
    if not claimed:
        print_page(plan_page(plan), "text")
    elif written := _carry_out(plan, claimed):
        click.echo(f"\nKernel: {Kernel(written / 'optimized').image}\nReport: {written / 'report.html'}")


def check(request: BuildRequest, folder: Path | None, min_match: float, min_gain: float) -> None:
    assert request.profile
    profile, config = read_profile(request.profile), None
    if not request.config:
        if not profile.origin.config:
            raise InputError(f"{request.profile} does not hold its config", "give --config")
        config = parse_config(profile.origin.config, f"the config in {request.profile.name}")
    if not (request.workloads or any(t.workload in workload_names() for t in profile.trainings)):
        raise InputError("the profile names no built-in workload", "say with --workload what must gain")
    claimed = _claim(folder, request)
    _carry_out(plan_build(request, profile, _machine(request), config), claimed, Limits(min_match, min_gain))


def _machine(request: BuildRequest) -> Emulator:
    return Emulator(Cache.default(), timeout_seconds=request.timeout)


def _claim(folder: Path | None, request: BuildRequest) -> OutputFolder | None:
    inputs = [*request.files(), *([profile_at(request.profile)] if request.profile else [])]
    return output.claim(folder, inputs, request.advise) if folder else None


def _carry_out(plan: BuildPlan, claimed: OutputFolder | None, limits: Limits | None = None) -> Path | None:
    progress.note(click.unstyle(write_text(plan_page(plan))))
    done = execute(plan.validation)
    report = report_of(plan, done, limits)
    folder = output.write(claimed, plan, done, report) if claimed else None
    print_page(report_page(report, brief=True), "text")
    if failed := [check.summary for check in report.checks if check.outcome == "failed"]:
        hint = f"see report.html in {folder}; the kernel is in rejected/ there" if folder else None
        raise VerdictError("; ".join(failed), hint)
    return folder
