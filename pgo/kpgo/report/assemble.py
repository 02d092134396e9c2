"""Turns the results of a plan's steps into the report."""

from pathlib import Path

from klab.analysis.compare import CONFIDENCE
from klab.core.digests import content_digest, file_digest
from klab.core.steps import Done
from klab.kernel.built import Kernel
from kpgo.pipeline.advice import Advised
from kpgo.pipeline.plan import BuildPlan
from kpgo.profile.model import ProfileRecord
from kpgo.report import shipping
from kpgo.report.model import Advice, AdviceGain, AppliedFix, BuildReport, Reference, ReferenceGain
from kpgo.validate.candidate import Candidate
from kpgo.validate.limits import Limits
from kpgo.validate.measure import Validation


def report_of(plan: BuildPlan, done: Done, limits: Limits | None = None) -> BuildReport:
    build, validation = done[plan.optimizing.candidate], done[plan.validation]
    kbuild, config, layout = build.kbuild, build.optimized.config(), build.profile.layout
    checks = validation.checks + (limits.checks(build.match, validation.workloads) if limits else [])
    original = done[plan.without_advice] if plan.without_advice else None
    reference = None
    if plan.reference:
        plain, is_stock = original or build.baseline, bool(plan.request.stock)
        reference = _gains_over(done[plan.reference], is_stock, plain, build.optimized, validation)
    return BuildReport(
        passed=not any(check.outcome == "failed" for check in checks),
        machine=plan.machine.describe(),
        confidence=CONFIDENCE,
        kernel_version=kbuild.source.release,
        compiler=kbuild.toolchain.version,
        config=Path(plan.target.config.name).name,
        config_changes=plan.config_changes,
        lto=plan.optimizing.lto,
        layout=f"from a trace of {layout.traced}" if layout else f"skipped: {plan.optimizing.no_layout}",
        size_limit=plan.request.size_limit,
        kcflags=kbuild.environment.get("KCFLAGS", ""),
        profile=ProfileRecord.of(build.profile, content_digest(build.compiler_input)),
        profile_match=build.match,
        workloads=validation.workloads,
        checks=checks,
        source=str(plan.target.source.resolve()),
        inputs_sha256=shipping.inputs_digest(kbuild, config),
        environment=dict(kbuild.environment),
        release=build.optimized.release,
        vmlinux_sha256=file_digest(build.optimized.vmlinux),
        secure_boot=shipping.secure_boot(config),
        obstacles_to_reproducing=shipping.obstacles_to_reproducing(config),
        advice=_gains_of_advice(plan.advised, original, build, validation) if plan.advised else None,
        reference=reference,
    )


def _gains_of_advice(
    advised: Advised, original: Kernel | None, build: Candidate, measured: Validation
) -> Advice:
    """`original` is the plain kernel without the fixes, or None if no fix changed the config."""
    if not original:
        return Advice(advised.allowed, [], [], [])
    applied = [
        AppliedFix(finding.rule.id, offer.change, offer.tradeoff, offer.gives_up or "")
        for finding, offer, _ in advised.fix.steps_of("config")
    ]
    along = [f"{rule.id} ({rule.tradeoff}): {rule.gives_up}" for rule in advised.fix.removed_by_config]
    fixes, total = (measured.gain(original, kernel) for kernel in (build.baseline, build.optimized))
    return Advice(
        advised.allowed, applied, along, [AdviceGain(name, fixes[name], total[name]) for name in fixes]
    )


def _gains_over(
    kernel: Kernel, stock: bool, plain: Kernel, optimized: Kernel, measured: Validation
) -> Reference:
    config = kernel.known_config()
    compiler, total = measured.gain(kernel, plain), measured.gain(kernel, optimized)
    return Reference(
        stock=stock,
        release=kernel.release,
        compiler=config.string("CC_VERSION_TEXT") if config else "",
        gains=[ReferenceGain(name, compiler[name], total[name]) for name in total],
    )
