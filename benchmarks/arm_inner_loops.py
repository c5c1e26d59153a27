"""Check that low instruction counts are not bought with spills, dependency chains or large kernels.

llvm-mca simulates each innermost loop that multiplies vectors. A loop is as fast as its
instructions allow when its cycles equal the bound that the core's pipelines set. Spills are the
share of vector stores to the stack.
"""

import re
import statistics
import subprocess

from common import chosen_models, model_parser, print_header, print_row

import tvm_tflite_ext as ext

COLUMNS = "Target", "Loops", "Spills", "Cycles over bound: median", "Worst", "Largest loop (bytes)"
# A label, instructions without another label, and a branch back to it.
INNERMOST_LOOP = re.compile(r"^(\.LBB\w+):.*\n((?:[\t ].*\n)+?)\t(?:b\.?\w\w|cbn?z)\t.*\1$", re.M)
PRODUCT = re.compile(r"\t(fmla|sdot|smmla|smlal|smull)\b")
SPILL = re.compile(r"\tst\w+\t[qd]\d.*\[sp")
DEBUG_LINE = re.compile(r"^(\.Ltmp|\t\.).*\n", re.MULTILINE)
# LLVM models the Cortex-A76 as an A57, though it knows the same core under its server name.
SCHEDULING_MODELS = {"cortex-a76": "neoverse-n1"}
ITERATIONS = 200
INSTRUCTION_BYTES = 4


def innermost_loops(package):
    return [body for _, body in INNERMOST_LOOP.findall(DEBUG_LINE.sub("", package.code["asm"]))]


def slowdown(body, manifest, program):
    cpu = SCHEDULING_MODELS.get(manifest.cpu, manifest.cpu)
    command = [program, f"-mtriple={manifest.triple}", f"-mcpu={cpu}", f"-iterations={ITERATIONS}"]
    report = subprocess.run(command, input=body, capture_output=True, text=True, check=True).stdout
    cycles = float(re.search(r"Total Cycles: +(\S+)", report)[1])
    bound = float(re.search(r"RThroughput: +(\S+)", report)[1])
    return cycles / ITERATIONS / bound


def main():
    parser = model_parser(__doc__)
    parser.add_argument("--targets", nargs="+", default=["raspberry-pi-4", "raspberry-pi-5"])
    parser.add_argument("--mca", default="llvm-mca", help="the program, from LLVM 17 or later")
    options = parser.parse_args()
    print_header(*COLUMNS)
    for target in options.targets:
        packages = [ext.compile(path, target, dump_code=["asm"]) for path in chosen_models(options)]
        bodies = {body for package in packages for body in innermost_loops(package)}
        loops = list(filter(PRODUCT.search, bodies))
        slowdowns = [slowdown(body, packages[0].manifest, options.mca) for body in loops]
        lengths = [body.count("\n") for body in loops]
        spills = sum(len(SPILL.findall(body)) for body in loops)
        print_row(
            target,
            len(loops),
            f"{spills / sum(lengths):.1%}",
            f"{statistics.median(slowdowns):.2f}",
            f"{max(slowdowns):.2f}",
            f"{INSTRUCTION_BYTES * max(lengths):,}",
        )


if __name__ == "__main__":
    main()
