"""Holds modelled cycles against this machine's CPU, on ordinary programs that are each built in five ways.

usage: python benchmarks/model.py KERNEL_FOLDER

The programs are tools from the kernel's source. The kernel only hosts them. Keep the machine otherwise idle.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from itertools import combinations, product
from pathlib import Path

import numpy as np

from klab.core.cache import Cache
from klab.guest.metrics import CYCLES, INSTRUCTIONS
from klab.guest.subject import Subject
from klab.guest.workload import command_job
from klab.kernel.built import Kernel
from klab.kernel.default_source import newest_source
from klab.kernel.source import open_source
from klab.machines.emulator import Emulator

# How to make each program's input and generated sources, its sources, and its arguments.
PROGRAMS = {
    "unifdef": ("cat $TREE/fs/*.c $TREE/mm/*.c >input", "$TREE/scripts/unifdef.c", "-UNO_SUCH_NAME input"),
    "kallsyms": (
        "grep ^ffffffff $MAP >input",
        "-I$TREE/scripts/include $TREE/scripts/kallsyms.c",
        "--all-symbols input",
    ),
    "dtc": (
        """flex -o lexer.c $TREE/scripts/dtc/dtc-lexer.l; bison -d $TREE/scripts/dtc/dtc-parser.y
        board=$TREE/arch/arm64/boot/dts/ti/k3-j721e-sk.dts
        cpp -P -undef -I$TREE/include -xassembler-with-cpp $board >input""",
        """-DNO_YAML -I. -I$TREE/scripts/dtc -I$TREE/scripts/dtc/libfdt lexer.c dtc-parser.tab.c
        $TREE/scripts/dtc/{dtc,flattree,fstree,data,livetree,treesource,srcpos,checks,util}.c""",
        "-q -I dts -O dtb input",
    ),
    "genksyms": (
        """flex -o lexer.c $TREE/scripts/genksyms/lex.l; bison -Wnone -td $TREE/scripts/genksyms/parse.y
        printf '#include <%s.h>\\n' stdio stdlib unistd pthread math netdb immintrin | cpp >input""",
        "-I. -I$TREE/scripts/genksyms lexer.c parse.tab.c $TREE/scripts/genksyms/genksyms.c",
        "-q <input",
    ),
}
WAYS = {
    "O2": "-O2",
    "O1": "-O1",
    "Os": "-Os",
    "PGO": "-O2 -fprofile-use",
    "retpolines": "-O2 -mindirect-branch=thunk -mfunction-return=thunk",
}
TIMINGS = 15
CLEAR_DIFFERENCE = 0.03


def command(program: str, way: str) -> str:
    return f"./{program}-{way} {PROGRAMS[program][2].replace('input', f'{program}.input')} >/dev/null"


def build(program: str, kernel: Kernel, tree: Path) -> None:
    prepare, sources, _ = PROGRAMS[program]
    gcc = f"gcc -w -static {' '.join(sources.split())} -o ../{program}"
    script = [f"mkdir {program}; cd {program}", prepare, f"mv input ../{program}.input"]
    script += [f"{gcc}-PGO -O2 -fprofile-generate; (cd ..; {command(program, 'PGO')})"]
    script += [f"{gcc}-{way} {flags}" for way, flags in WAYS.items()]
    env = {**os.environ, "TREE": str(tree), "MAP": str(kernel.system_map), "CCACHE_DISABLE": "1"}
    subprocess.run(["bash", "-ec", "\n".join(script)], env=env, check=True)


def seconds(shell_text: str) -> float:
    started = time.perf_counter()
    subprocess.run(["sh", "-c", f"exec {shell_text}"], check=True)
    return time.perf_counter() - started


def print_agreement(metric: str, timed: np.ndarray, modelled: np.ndarray) -> None:
    """Each row is a program, and its first column is -O2."""
    real, model = (np.log(table[:, 1:] / table[:, :1]).ravel() for table in (timed, modelled))
    pairs = [(p, a, b) for p in range(len(timed)) for a, b in combinations(range(len(WAYS)), 2)]
    clear = [(p, a, b) for p, a, b in pairs if abs(timed[p, a] / timed[p, b] - 1) > CLEAR_DIFFERENCE]
    right = sum((timed[p, a] < timed[p, b]) == (modelled[p, a] < modelled[p, b]) for p, a, b in clear)
    print(
        f"{metric}: correlation {np.corrcoef(real, model)[0, 1]:.2f},",
        f"median error {np.expm1(np.median(abs(real - model))):.1%};",
        f"the right order in {right} of {len(clear)} pairs that differ by {CLEAR_DIFFERENCE:.0%} in time",
    )


def main(kernel: Kernel) -> None:
    cache, cases = Cache.default(), list(product(PROGRAMS, WAYS))
    for program in PROGRAMS:
        build(program, kernel, open_source(newest_source(), cache).tree)

    def counted(case: tuple[str, str]) -> dict[str, float]:
        job = command_job(command(*case), [f"{case[0]}.input"])
        run = Emulator(cache, user_code=True).plan(Subject("the kernel", kernel), job).run(cache, 1)
        return run.sample().measurements[job.name].medians(with_load_generator=True)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        counts = list(pool.map(counted, cases))
    fastest = np.min([[seconds(command(*case)) for case in cases] for _ in range(TIMINGS)], axis=0)
    timed = fastest.reshape(-1, len(WAYS))
    tables = {m: np.array([row[m] for row in counts]).reshape(timed.shape) for m in (CYCLES, INSTRUCTIONS)}
    print("Against -O2, timed on this machine / modelled cycles:")
    for program, real, model in zip(PROGRAMS, timed, tables[CYCLES], strict=True):
        changes = zip(WAYS, real / real[0] - 1, model / model[0] - 1, strict=True)
        print(f"{program} ({real[0] * 1e3:.0f} ms, {model[0] / 1e6:.0f} M cycles):", end=" ")
        print(*(f"{way} {a:+.0%} / {b:+.0%}" for way, a, b in list(changes)[1:]), sep=", ")
    for metric, table in tables.items():
        print_agreement(metric, timed, table)


if __name__ == "__main__":
    host = Kernel(Path(sys.argv[1]).resolve())
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        main(host)
