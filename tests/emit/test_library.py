"""Libraries as a C or C++ programmer uses them."""

import ctypes
import re
import subprocess

import pytest
from runtime_cases import PATIENCE_SECONDS, VECTOR, in_child, nested_counter, unary
from support import assert_equal, run

import tvm_tflite_ext as ext

# Macros of the compiler, of the C library and of our own C, and words that our symbols start with.
AWKWARD_NAMES = "linux unix weights copy hidden null int pthread step run size EOF atomic timed"
USES_MODULE = """
int use_{name}(void) {{
  alignas(64) static char workspace[{upper}_WORKSPACE_BYTES];
  float x[4] = {{3}}, y[4];
  void *inputs[] = {{x}}, *outputs[] = {{y}};
  {name}_pool *pool = {name}_pool_create(2);
  int status = ({name}_init)(workspace) || {name}_run_parallel(inputs, outputs, workspace, pool);
  {name}_pool_destroy(pool);
  int refuses_misaligned = {name}_run(inputs, outputs, workspace + 1);
  return status || y[0] != -3 || !refuses_misaligned;
}}
"""
STOPS_ON_SECOND_QUESTION = """
#include "libcounter.h"

static int is_second(void *questions) { return ++*(int *)questions == 2; }

int main(void) {
  _Alignas(64) static char workspace[MODEL_WORKSPACE_BYTES];
  int turns = 0x7FFFFFFF, questions = 0;
  float x[4] = {0}, y[4];
  void *inputs[] = {&turns, x}, *outputs[] = {y};
  model_pool *pool = model_pool_create(1);
  model_pool_set_stop(pool, is_second, &questions);
  model_init(workspace);
  if (model_run_parallel(inputs, outputs, workspace, pool) != MODEL_STOPPED) return 1;
  turns = 3;
  return model_run_parallel(inputs, outputs, workspace, pool) || y[0] != 9 || questions != 2;
}
"""
PASSES_CONSTANT = """
int negate(const float *x, float *y, void *workspace) {
  const void *inputs[] = {x};
  void *outputs[] = {y};
  return model_run_const(inputs, outputs, workspace);
}
"""


def dynamic_section(path):
    return subprocess.check_output(["readelf", "-d", path], text=True)


def test_any_module_names_link_into_one_program(tmp_path):
    names = AWKWARD_NAMES.split()
    lines = [f"#include <{header}.h>" for header in ("pthread", "stdalign", "stdio", "stdlib")]
    for name in names:
        package = unary(module_name=name, static_library=True, runner=name in ("EOF", "timed"))
        package.save(tmp_path / f"lib{name}.a")
        lines += [f'#include "lib{name}.h"', USES_MODULE.format(name=name, upper=name.upper())]
    uses = " || ".join(f"use_{name}()" for name in names)
    lines.append(f"int main(void) {{ return {uses}; }}")
    libraries = [f"lib{name}.a" for name in names]
    for compiler, source in (("cc", "main.c"), ("c++", "main.cc")):
        (tmp_path / source).write_text("\n".join(lines))
        command = [compiler, "-Wall", "-Werror", source, *libraries, "-pthread", "-o", "main"]
        subprocess.run(command, cwd=tmp_path, check=True)
        subprocess.run([tmp_path / "main"], check=True)


@pytest.mark.parametrize("name", ["pthread_mutex", "pthread_condattr", "1st", "a-b", "", None])
def test_a_name_that_cannot_work_is_refused(name):
    with pytest.raises(ext.TargetError, match="module name"):
        unary(module_name=name)


def test_a_program_linked_by_path_can_be_moved_and_can_stop_a_loop(tmp_path):
    build = tmp_path / "build"
    build.mkdir()
    ext.compile(nested_counter().content()).save(build / "libcounter.so")
    (build / "main.c").write_text(STOPS_ON_SECOND_QUESTION)
    # As CMake does it.
    command = ["cc", "main.c", build / "libcounter.so", "-Wl,-rpath,$ORIGIN", "-o", "main"]
    subprocess.run(command, cwd=build, check=True)
    installed = build.rename(tmp_path / "installed")
    subprocess.run([installed / "main"], check=True, timeout=PATIENCE_SECONDS)


@pytest.mark.parametrize("target", ["native", "aarch64"])
def test_the_soname_is_the_name_of_the_file(target, tmp_path):
    unary(target=target).save(tmp_path / "package.tar")
    package = ext.load(tmp_path / "package.tar")
    for name in ("model.so", "a.so", "x" * 252 + ".so"):
        package.save(tmp_path / name)
        assert re.findall(r"soname: \[(.*)\]", dynamic_section(tmp_path / name)) == [name]


@pytest.mark.filterwarnings("ignore:This process")
def test_models_of_one_name_are_not_confused(tmp_path):
    negation, square = unary("NEG"), unary("SQUARE")
    square.save(tmp_path / "model.so")

    def check():
        first = negation.executor()
        with pytest.raises(OSError, match="No such file"):
            ctypes.CDLL("model.so")
        ctypes.CDLL(str(tmp_path / "model.so"), ctypes.RTLD_GLOBAL)
        for executor in (first, negation.executor(threads=2)):
            assert_equal(run(executor, [VECTOR]), [-VECTOR])
        assert_equal(run(square.executor(), [VECTOR]), [VECTOR**2])

    in_child(check)


def compiles(source, folder, compiler):
    (folder / "main.c").write_text(source)
    flags = ["-Wall", "-Wextra", "-Wcast-qual", "-Werror", "-fsyntax-only", "main.c"]
    return subprocess.run([*compiler.split(), *flags], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("compiler", ["cc", "c++ -x c++"])
def test_headers_take_constant_inputs_and_refuse_a_namesake(compiler, tmp_path):
    unary("NEG").save(tmp_path / "first.so")
    unary("SQUARE").save(tmp_path / "second.so")
    twice = '#include "first.h"\n#include "first.h"\n'
    assert compiles(twice + PASSES_CONSTANT, tmp_path, compiler).stderr == ""
    both = '#include "first.h"\n#include "second.h"\n'
    assert "--module-name" in compiles(both, tmp_path, compiler).stderr
