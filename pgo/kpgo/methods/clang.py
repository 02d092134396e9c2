"""Clang's instrumented method: edge counters, call targets and memory sizes."""

from collections.abc import Sequence
from pathlib import Path

from klab.core import process
from klab.kernel.kbuild import Kbuild, Variant
from kpgo.methods.instrumented import Instrumented, worth_using
from kpgo.methods.wrappers import own_options, trained_files
from kpgo.profile.formats import llvm_counts
from kpgo.profile.model import Function, Profile

# LLVM treats the largest counters, up to this share of the total, as hot, and inlines the calls there.
_HOT_SHARE = 0.99
# With several workloads, so many counters are hot that the code would grow by more than a tenth. So their
# number is capped, in proportion to the kernel's functions.
_FUNCTIONS_PER_HOT_COUNTER = 10
_FEWEST_HOT_COUNTERS = 1200  # what one server needs


class Clang(Instrumented):
    name = "clang"
    # ThinLTO imports no function with inline assembly, and so promotes few of a kernel's indirect calls.
    default_lto = "full"
    input_name = "kernel.profdata"
    takes_layout = True

    def write_input(self, profile: Profile, kbuild: Kbuild, path: Path) -> None:
        text = path.with_suffix(".txt")  # from a pipe, llvm-profdata writes an empty profile
        text.write_text(llvm_counts.as_text(functions := worth_using(profile.functions)))
        process.output_of([kbuild.toolchain.tool("profdata"), "merge", "-o", path, text])
        # An imported profile does not name its source files. Without this list, every file gets the profile.
        if all(files := {function.compiled_in for function in functions}):
            trained_files(path).write_text("".join(f"{file}\n" for file in sorted(files)))
        if hot_count := _raised_hot_count(functions, profile.origin.function_count):
            own_options(path).write_text(f"-mllvm -profile-summary-hot-count={hot_count}\n")

    def optimized_variant(self, kbuild: Kbuild, compiler_input: Path) -> Variant:
        parts = ["kpgo-fix-object", "lto", "clang.options", "clang-link.sh", "clang-link.options"]
        return self._wrapped(kbuild, parts, compiler_input)


def _raised_hot_count(functions: Sequence[Function], functions_in_kernel: int) -> int | None:
    """A value for -profile-summary-hot-count, or None if LLVM's default leaves few enough counters hot."""
    counts = sorted((count for function in functions for count in function.counts), reverse=True)
    most = max(functions_in_kernel // _FUNCTIONS_PER_HOT_COUNTER, _FEWEST_HOT_COUNTERS)
    return counts[most] if functions_in_kernel and sum(counts[:most]) < _HOT_SHARE * sum(counts) else None
