"""TVM's `tvm.driver.tvmc` for old scripts: `load`, `compile` and `run`, with their keywords and result objects."""

import os
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tvm_tflite_ext import driver
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import (
    Error,
    ExecutionError,
    InvalidModelError,
    TargetError,
    printable,
)
from tvm_tflite_ext.model.entry import InputShapes, choose_entry
from tvm_tflite_ext.model.reader import ModelSource, read_model
from tvm_tflite_ext.runtime import npz, package
from tvm_tflite_ext.runtime.files import write_atomically
from tvm_tflite_ext.runtime.timing import BenchmarkResult

TVMCException = Error
PathLike = str | os.PathLike[str]

# Keywords of `compile` that no longer have a meaning, and cannot have changed a result.
_IGNORED = {
    "executor", "runtime", "tuning_records", "dump_offloads", "target_host", "disabled_pass", "pass_context_configs",
    "use_vm", "workspace_pools", "instruments", "print_pass_times", "print_ir_before", "print_ir_after",
    "desired_layout", "desired_layout_ops", "mixed_precision_ops", "mixed_precision_calculation_type",
    "mixed_precision_acc_type",
}  # fmt: skip
MIXED_PRECISION = "mixed precision would change the results; convert the model with float16 weights or quantize it"
REMOTE = "there is no RPC; copy the package to the board, or build a stand-alone program with `compile --runner`"
TUNING = "kernels need no tuning; run `compile` directly"


class TVMCModel:
    """A checked model. `mod` is its Relax module, in which the weights are constants, so `params` is empty."""

    def __init__(
        self,
        model: "ModelSource | None" = None,
        shape_dict: InputShapes | None = None,
        *,
        model_path: PathLike | None = None,
    ) -> None:
        self.model, self.shape_dict, self.params = (
            read_model(model or model_path),
            shape_dict,
            dict[str, Any](),
        )
        choose_entry(self.model, None, shape_dict)

    @property
    def mod(self) -> Any:
        from tvm_tflite_ext.bridge.hook import from_tflite

        return from_tflite(self.model, self.shape_dict)

    def summary(self, file: Any = None) -> None:
        print(self.mod, file=file)

    def save(self, model_path: PathLike) -> None:
        """Writes the .tflite file, which cannot record other input shapes."""
        if self.shape_dict:
            warnings.warn(
                "the saved model does not keep shape_dict; give it again when loading", stacklevel=2
            )
        write_atomically({Path(model_path): self.model.content})

    def load(self, model_path: PathLike) -> None:
        self.model = read_model(model_path)


class TVMCPackage:
    def __init__(self, package_path: PathLike, project_dir: Any = None) -> None:
        self.package_path, self.package = os.fspath(package_path), package.load(package_path)
        # Holds the file when `compile` was given no path, for as long as this object lives.
        self.temporary: Any = None


class TVMCResult:
    def __init__(self, outputs: dict[str, Array], times: BenchmarkResult | None) -> None:
        self.outputs, self.times = outputs, times

    def get_output(self, name: str) -> Array:
        if name not in self.outputs:
            raise ExecutionError(f"there is no output {name!r}; there are {list(self.outputs)}")
        return self.outputs[name]

    def save(self, output_path: PathLike) -> None:
        npz.write_outputs(output_path, self.outputs)

    def format_times(self) -> str:
        return str(self.times)

    def __str__(self) -> str:
        return f"{self.format_times() if self.times else ''}\nOutput Names:\n {list(self.outputs)}"


def require_tflite(model_format: str | None) -> None:
    if model_format not in (None, "tflite"):
        raise InvalidModelError(
            f"only tflite models are supported, not {model_format!r}; convert the model first"
        )


def require_cpu(device: Any) -> None:
    if not str(device).startswith("cpu"):
        raise TargetError(f"models run on the cpu device only, not {str(device)!r}")


def load(
    path: PathLike,
    model_format: str | None = None,
    shape_dict: InputShapes | None = None,
    **kwargs: Any,
) -> TVMCModel:
    require_tflite(model_format)
    if given := [key for key, value in kwargs.items() if value is not None]:
        raise InvalidModelError(
            f"load has no keyword {given[0]!r}; add converters with @tvm_tflite_ext.converter"
        )
    return TVMCModel(path, shape_dict)


def dump_kinds(dump_code: str | Sequence[str] | None) -> list[str]:
    kinds = dump_code.split(",") if isinstance(dump_code, str) else dump_code or ()
    return [kind.strip() for kind in kinds if kind.strip()]


def dump_files(compiled: package.Package, output: PathLike) -> dict[Path, bytes]:
    return {
        Path(f"{os.fspath(output)}.{kind}"): text.encode() for kind, text in compiled.code.items()
    }


def compile(
    tvmc_model: TVMCModel,
    target: Any = "llvm",
    opt_level: int = 3,
    *,
    package_path: PathLike | None = None,
    cross: str | None = None,
    cross_options: str | Sequence[str] | None = None,
    output_format: str = "so",
    dump_code: str | Sequence[str] | None = None,
    additional_target_options: Mapping[str, Mapping[str, Any]] | None = None,
    mod_name: str = "model",
    mixed_precision: bool = False,
    **ignored: Any,
) -> TVMCPackage:
    """With `output_format="tar"`, the package also holds the unlinked objects, as a static library."""
    if unknown := sorted(ignored.keys() - _IGNORED):
        raise TargetError(f"compile has no keyword {unknown[0]!r}")
    if mixed_precision or output_format not in ("so", "tar"):
        raise TargetError(
            MIXED_PRECISION
            if mixed_precision
            else f"the output format must be so or tar, not {output_format!r}"
        )
    for name in [key for key, value in ignored.items() if value] + ["opt_level"] * (opt_level != 3):
        warnings.warn(f"{name} has no effect any more", stacklevel=2)
    compiled = driver.compile(
        tvmc_model.model,
        target,
        tvmc_model.shape_dict,
        module_name=mod_name,
        cross_compiler=cross,
        cross_compiler_options=cross_options if cross else None,
        target_options=(additional_target_options or {}).get("llvm"),
        static_library=output_format == "tar",
        dump_code=dump_kinds(dump_code),
    )
    temporary = (
        None if package_path else tempfile.NamedTemporaryFile(prefix="tvm-tflite-", suffix=".tar")
    )  # noqa: SIM115
    path = Path(temporary.name if temporary else package_path or "")
    write_atomically({path: compiled.archive(), **dump_files(compiled, path)})
    result = TVMCPackage(path)
    result.temporary = temporary
    return result


def run(
    tvmc_package: TVMCPackage,
    device: Any = "cpu",
    hostname: str | None = None,
    port: int | str = 9090,
    rpc_key: str | None = None,
    inputs: Mapping[str, Any] | None = None,
    fill_mode: str = "random",
    benchmark: bool = False,
    repeat: int = 10,
    number: int = 10,
    profile: bool = False,
    end_to_end: bool = False,
    *,
    threads: int = 1,
) -> TVMCResult:
    require_cpu(device)
    if hostname or rpc_key:
        raise TargetError(REMOTE)
    executor = tvmc_package.package.executor(threads)
    for name in npz.set_inputs(executor, tvmc_package.package.inputs, inputs or {}, fill_mode):
        warnings.warn(
            f"input {name!r} was not given, so it is filled with {fill_mode} values", stacklevel=2
        )
    executor.run()
    outputs = npz.named_outputs(executor)
    for kernel in executor.profile() if profile else ():
        print(
            f"{kernel.seconds * 1e6:10.1f} us {kernel.share:6.1%}",
            kernel.kernel,
            *map(printable, kernel.operators),
        )
    return TVMCResult(
        outputs,
        executor.benchmark(repeat=repeat, number=number, end_to_end=end_to_end)
        if benchmark
        else None,
    )


def tune(*args: Any, **kwargs: Any) -> None:
    raise TargetError(TUNING)
