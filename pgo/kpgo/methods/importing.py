"""Makes a profile of what perf, gcov or LLVM's tools wrote."""

import re
import tempfile
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from klab.core import process, progress
from klab.core.textfile import MIB, iter_lines
from klab.core.tools import PERF, PERF_ENVIRONMENT, require
from klab.errors import InputError, StepError, as_input_error
from klab.kernel.built import module_name
from klab.machines.tracer import Trace
from kpgo.methods import METHODS
from kpgo.methods.binary import ProfiledKernel, module_build_id
from kpgo.methods.function_lists import notes_of_unit
from kpgo.methods.instrumented import Instrumented, sum_functions
from kpgo.profile.compilers import llvm_of
from kpgo.profile.formats import gcov, llvm_counts, perf_script, samples
from kpgo.profile.formats.counters import MAGIC, functions_of
from kpgo.profile.formats.samples import sample_profile
from kpgo.profile.model import Origin, Profile, Training

IMPORTED = "imported"
DUMP_LIMIT = 32 * MIB

# LLVM's indexed and raw counters, its binary samples, and each kind as text.
_LLVM_COUNTERS = re.compile(rb"\xfflprofi\x81|\x81rforpl\xff|(#.*\n)*:(ir|fe|csir)\s")
_LLVM_SAMPLES = re.compile(rb".\xe4\xd0\xb1\xf4\xc9\x94\xa8\x53|[A-Za-z_][\w.]*:\d+:\d+\s", re.DOTALL)


def import_profile(
    path: Path, kernel: ProfiledKernel | None, objects: Path | None, name: str, vouched: bool = False
) -> Profile:
    """`vouched` is --same-kernel: the user knows that the recording is of this kernel."""
    training = Training(name, path.name, IMPORTED)
    origin = kernel.origin() if kernel else Origin()
    if path.is_dir():
        return _from_gcov(path, objects, origin, training)
    with path.open("rb") as file:
        start = file.read(4096)
    # A tool's failure is bad input here, since the tool was only reading the user's file.
    with as_input_error(f"cannot import {path}: ", InputError, StepError):
        if _LLVM_SAMPLES.match(start):
            return _from_samples(path, origin, training)
        if _LLVM_COUNTERS.match(start):
            return _from_counters(path, origin, training)
        if start.startswith(b"adcg"):
            raise InputError(
                "it is one of GCC's files", "give the whole gcov tree; GCC's AutoFDO is not read"
            )
        if not kernel:
            raise InputError(
                "it is not a profile of LLVM's, and perf's files need the kernel that ran", "give --kernel"
            )
        if start.startswith(b"PERFILE2"):
            return _from_perf_data(path, kernel, training, vouched)
        if start.startswith(MAGIC):
            return from_counters_file(path, kernel, training)
        return from_perf_script(path, kernel, training, identified=vouched)


def _from_samples(path: Path, origin: Origin, training: Training) -> Profile:
    llvm = llvm_of(origin)
    return sample_profile(samples.merged([(path.absolute(), 1)], llvm), origin, training, llvm)


def _from_counters(path: Path, origin: Origin, training: Training) -> Profile:
    as_text = [llvm_of(origin).tool("profdata"), "merge", "--text", "-o", "-"]
    functions = sum_functions(
        [(known := llvm_counts.parse_text(process.output_of([*as_text, path.absolute()])), 1)]
    )
    if not functions:
        raise InputError("all its counters are zero")
    origin = replace(origin, function_count=len(known))
    return Profile(method="clang", origin=origin, trainings=[training], functions=functions)


def _from_perf_data(path: Path, kernel: ProfiledKernel, training: Training, vouched: bool) -> Profile:
    require([PERF])

    def perf(command: str, *arguments: str) -> process.Command:
        # --force: the file may be another user's
        settings = [f"{name}={value}" for name, value in PERF_ENVIRONMENT.items()]
        return ["env", *settings, "perf", command, "--force", "--input", path.absolute(), *arguments]

    rows = [line.partition(" ") for line in process.output_of(perf("buildid-list")).splitlines()]
    ids = {file.strip(): number for number, _, file in rows}
    # perf names the kernel after its vmlinux where it found one.
    own = next((number for file, number in ids.items() if re.search(r"^\[kernel\.|vmlinux", file)), "")
    if own:
        kernel.require_build_id(own, "the recorded kernel")
    loaded = {
        module_name(Path(file.strip("[]"))): n for file, n in ids.items() if re.search(r"\.ko\b|^\[", file)
    }
    for module in kernel.modules():
        if (number := loaded.get(module_name(module))) and number != module_build_id(module):
            raise InputError(f"the recorded {module_name(module)} has another build id than {module}")
    fields = "ip,brstack" if "BRANCH_STACK" in process.output_of(perf("evlist", "-v")) else "ip"
    with tempfile.TemporaryDirectory() as scratch, progress.step(f"Reading {path}"):
        script = Path(scratch, "script")
        process.run(perf("script", *perf_script.FIELDS, fields), Path(scratch, "log"), stdout=script)
        return from_perf_script(script, kernel, training, identified=bool(own) or vouched)


def from_counters_file(path: Path, kernel: ProfiledKernel, training: Training) -> Profile:
    if not isinstance(method := METHODS[kernel.method()], Instrumented):
        raise InputError(f"{kernel.vmlinux} is not instrumented")
    if path.stat().st_size > DUMP_LIMIT:
        raise InputError(f"it is larger than the {DUMP_LIMIT // MIB} MiB that /proc/kpgo can hold")
    profile = method.profile_of(path.read_bytes(), kernel.kernel, kernel.origin(), training)
    if not profile.weight:
        raise InputError(f"it has no counter of {kernel.vmlinux}")
    return profile


def _note_missing_modules(trace: Trace, bases: Mapping[str, int], modules: Sequence[Path]) -> None:
    loaded = sorted((base, name) for name, base in bases.items())
    known, missed = set(map(module_name, modules)), Counter[str]()
    for first, _, count in trace.blocks:
        if (place := bisect_left(loaded, (first + 1, ""))) and (name := loaded[place - 1][1]) not in known:
            missed[name] += count
    if missed:
        share = missed.total() / sum(count for _, _, count in trace.blocks)
        progress.note(
            f"{share:.1%} of the samples are left out: --kernel lacks the modules {', '.join(missed)}"
        )


def from_perf_script(
    path: Path, kernel: ProfiledKernel, training: Training, identified: bool = True
) -> Profile:
    """`identified` says that the recording is known to be of `kernel`. If not, branch stacks must show it."""
    if kernel.method() != "autofdo":
        raise InputError(f"{kernel.vmlinux} is instrumented", "take its counters with `kpgo train`")
    origin, recording = kernel.origin(), perf_script.read_script(iter_lines(path), kernel.vmlinux)
    if not (identified or recording.stacks):
        raise InputError(
            f"it has neither a build id nor branch stacks to show that it is of {kernel.vmlinux}",
            "import the perf.data, recorded without -B; or give --same-kernel if you are sure",
        )
    kind = "branch stacks" if recording.stacks else "samples without branch stacks"
    if not recording.stacks:
        progress.note(
            "The recording has no branch stacks. Its profile shows where time went, but no branch or call "
            "target, and gains less. `perf record -b` on a CPU with LBR, or `kpgo instrument`, gives those."
        )
    trace, bases, modules = recording.trace(), recording.module_bases(), kernel.modules()
    _note_missing_modules(trace, bases, modules)
    llvm = llvm_of(origin)
    data = samples.from_trace(trace, kernel.vmlinux, modules, bases, llvm)
    return sample_profile(
        data, origin, replace(training, load=f"{training.load}, {recording.samples:,} {kind}"), llvm
    )


def _from_gcov(root: Path, objects: Path | None, origin: Origin, training: Training) -> Profile:
    if not (paths := sorted(root.rglob("*.gcda"))):
        raise InputError(f"{root} has no .gcda file", "give a copy of /sys/kernel/debug/gcov")
    units = [_gcov_unit(path, root, objects) for path in paths]
    # Recover the source tree's path, as the compiler saw it, from the file names in the .gcno files.
    trees = Counter(
        declaration.file.removesuffix(f"/{unit}.c")
        for unit, notes in units
        for declaration in notes.declarations
        if declaration.file.endswith(f"/{unit}.c")
    )
    tree = max(trees, key=trees.__getitem__, default=".")
    known = [note for unit, notes in units for note in notes_of_unit(notes.declarations, unit, tree)]
    records = [record for path in paths for record in gcov.read_data(path)]
    if not (functions := sum_functions([(functions_of(records, known), 1)])):
        raise InputError(f"all counters in {root} are zero")
    compiler = origin.compiler or f"gcc {gcov.release_of(paths[0].read_bytes())}"
    origin = replace(origin, compiler=compiler, function_count=len(known))
    return Profile(method="gcc", origin=origin, trainings=[training], functions=functions)


def _gcov_unit(data: Path, root: Path, objects: Path | None) -> tuple[str, gcov.NotesFile]:
    """The object's path in its build folder, and its .gcno file, since a .gcda has no function names."""
    parts = data.relative_to(root).with_suffix(".gcno").parts
    places = (
        [objects.joinpath(*parts[n:]) for n in range(len(parts))] if objects else [data.with_suffix(".gcno")]
    )
    if not (found := next(filter(Path.is_file, places), None)):
        raise InputError(f"{data} has no .gcno file", "give the kernel's build folder as --objects")
    notes = gcov.read_notes(found)
    if notes.stamp != gcov.stamp_of(data):
        raise InputError(f"{found} is from another build than {data}")
    # debugfs repeats the whole path of the build folder.
    _, inside, unit = str(data.absolute().with_suffix("")).rpartition(f"{notes.folder}/")
    return unit if inside else str(found.relative_to(objects or root).with_suffix("")), notes
