"""`kpgo build`, from the user's options to the output folder."""

from pathlib import Path

from msgspec.structs import replace

from kadvise.output.fix_files import fix_files
from klab.analysis.compare import CONFIDENCE
from klab.core import progress
from klab.core.digests import content_digest, file_digest
from klab.errors import VerdictError
from klab.kernel.built import build_kernel
from klab.kernel.config import read_config
from kpgo.layout.relink import Tracing
from kpgo.methods import METHODS
from kpgo.methods.training import baseline_kernel, train
from kpgo.pipeline import reference
from kpgo.pipeline.advice import advise, gains_of_advice
from kpgo.pipeline.estimate import Work, describe_cost
from kpgo.pipeline.optimize import optimize
from kpgo.pipeline.request import Request
from kpgo.profile.model import Profile, ProfileRecord
from kpgo.report import shipping
from kpgo.report.model import Report
from kpgo.report.summary import print_summary
from kpgo.ship import output
from kpgo.validate.limits import Limits
from kpgo.validate.measure import seeds_of, validate


def build_and_validate(request: Request, profile: Profile | None, limits: Limits | None = None) -> None:
    """Writes the results where the request names an output."""
    steps, destination = request.steps, request.steps.output
    target, trials, method = request.target, request.validation, METHODS[request.target.method]
    if destination and not steps.dry_run:
        output.claim(destination, steps.advise)
    needed = [symbol for trial in trials for symbol in trial.options]
    kbuild, configured = target.configure(needed)
    stock = reference.open_stock(steps.stock, kbuild.cache, trials) if steps.stock else None
    with_gcc = target.configure_for_gcc(kbuild, needed) if steps.compiler_gain and not stock else None
    advised = advise(kbuild, configured.path, trials, steps.allow) if steps.advise else None
    config = advised.config if advised else configured.path
    kernels = 2 + (config != configured.path)
    runs = sum(len(seeds_of(trial, steps.seeds)) for trial in trials) * (kernels + bool(stock or with_gcc))
    work = Work(kernels, (method.instrumented and not profile) + bool(with_gcc), runs)
    progress.note(describe_cost(read_config(config), work, kbuild.cache.root))
    if steps.dry_run:
        return

    baseline, consoles = baseline_kernel(method, kbuild, config), dict[str, Path]()
    if not profile:
        profile, consoles = train(method, kbuild, config, request.training, target.probes)
    profile = replace(profile, kept_probes=sorted({*profile.kept_probes, *target.probes}))
    tracing = (
        Tracing(skipped="--quick")
        if steps.quick
        else Tracing.like_training(
            profile, [t.job for t in request.training], request.emulator, baseline.config()
        )
    )
    build = optimize(kbuild, config, profile, tracing, steps.lto, steps.size_limit)
    original = None
    if config != configured.path:
        original = build_kernel(kbuild, configured.path, "the kernel without the fixes")
    today = stock or (reference.build_with_gcc(*with_gcc, baseline, trials) if with_gcc else None)
    others = [kernel for kernel in (original, today) if kernel]
    validation = validate(build, trials, request.must_gain, steps.seeds, others)
    built, plain = build.optimized.config(), original or build.baseline
    checks = validation.checks + (limits.checks(build.match, validation.workloads) if limits else [])
    report = Report(
        passed=not any(check.outcome == "failed" for check in checks),
        machine=request.emulator.describe(),
        confidence=CONFIDENCE,
        kernel_version=kbuild.source.version,
        compiler=kbuild.compiler,
        config=Path(target.config.name).name,
        config_changes=configured.changes,
        lto=build.lto,
        layout=build.layout_outcome,
        size_limit=steps.size_limit,
        kcflags=kbuild.environment.get("KCFLAGS", ""),
        profile=ProfileRecord.of(profile, content_digest(build.compiler_input)),
        profile_match=build.match,
        workloads=validation.workloads,
        checks=checks,
        source=str(target.source_path.resolve()),
        inputs_sha256=shipping.inputs_digest(kbuild, built),
        environment=dict(kbuild.environment),
        release=build.optimized.release,
        vmlinux_sha256=file_digest(build.optimized.vmlinux),
        secure_boot=shipping.secure_boot(built),
        obstacles_to_reproducing=shipping.obstacles_to_reproducing(built),
        advice=gains_of_advice(advised, original, build, validation) if advised else None,
        reference=reference.gains_over(today, bool(stock), plain, build.optimized, validation)
        if today
        else None,
    )
    if destination:
        fixes = fix_files(advised.fix) if advised else {}
        output.write(destination, build, consoles, validation, report, original, fixes)
    print_summary(report)
    if failed := [check.summary for check in report.checks if check.outcome == "failed"]:
        hint = f"see report.html in {destination}; the kernel is in rejected/ there" if destination else None
        raise VerdictError("; ".join(failed), hint)
