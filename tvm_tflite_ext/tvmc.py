"""Import this in place of `tvm.driver.tvmc`: `load`, `compile`, `run` and their result objects."""

import os
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, NoReturn, TextIO

from numpy.typing import ArrayLike

from tvm_tflite_ext import driver
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import (
    Error,
    ExecutionError,
    InvalidModelError,
    TargetError,
    printable,
)
from tvm_tflite_ext.compat.retired import (
    REMOTE,
    TUNING,
    require_cpu,
    require_tflite,
)
from tvm_tflite_ext.model.input_shapes import InputShapes
from tvm_tflite_ext.model.reader import ModelSource, read_model
from tvm_tflite_ext.model.signatures import ALL, Carry, Signatures, select
from tvm_tflite_ext.runtime import npz, package
from tvm_tflite_ext.runtime.dumps import dump_files, dump_kinds
from tvm_tflite_ext.runtime.files import write_atomically
from tvm_tflite_ext.runtime.timing import BenchmarkResult

if TYPE_CHECKING:
    from tvm import IRModule

TVMCException = Error
PathLike = str | os.PathLike[str]

_FULL_OPTIMIZATION = 3
# Keywords of `compile` that no longer have a meaning, and cannot have changed a result.
_IGNORED = {
    "executor", "runtime", "use_vm", "workspace_pools", "target_host", "tuning_records",
    "disabled_pass", "pass_context_configs", "instruments", "dump_offloads",
    "print_pass_times", "print_ir_before", "print_ir_after", "desired_layout", "desired_layout_ops",
    "mixed_precision_ops", "mixed_precision_calculation_type", "mixed_precision_acc_type",
}  # fmt: skip


class TVMCModel:
    """A checked model. Its weights are constants in the Relax module, so `params` is empty."""

    def __init__(
        self,
        model: "ModelSource | None" = None,
        shape_dict: InputShapes | None = None,
        *,
        model_path: PathLike | None = None,
    ) -> None:
        self.model = read_model(model or model_path)
        self.shape_dict = shape_dict
        self.params: dict[str, Array] = {}
        self._check_shapes()

    def _check_shapes(self) -> None:
        """They may be for the default signature, or for all that `compile` may be asked for."""
        try:
            select(self.model, self.shape_dict)
        except InvalidModelError:
            if len(self.model.signatures) <= 1:
                raise
            select(self.model, self.shape_dict, signatures=ALL)

    @property
    def mod(self) -> "IRModule":
        from tvm_tflite_ext.plugin import from_tflite

        return from_tflite(self.model, self.shape_dict)

    def summary(self, file: TextIO | None = None) -> None:
        print(self.mod, file=file)

    def save(self, model_path: PathLike) -> None:
        """Writes the .tflite file, which cannot record other input shapes."""
        if self.shape_dict:
            _warn("the saved model does not keep shape_dict; give it again when loading")
        if self.model.weight_files:
            _warn(f"the saved model needs its weights beside it: {list(self.model.weight_files)}")
        write_atomically({Path(model_path): self.model.content})

    def load(self, model_path: PathLike) -> None:
        self.model = read_model(model_path)


class TVMCPackage:
    def __init__(self, package_path: PathLike, project_dir: PathLike | None = None) -> None:
        self.package_path = os.fspath(package_path)
        self.package = package.load(package_path)
        # Holds the file when `compile` was given no path, for as long as this object lives.
        self.temporary: IO[bytes] | None = None


class TVMCResult:
    def __init__(self, outputs: dict[str, Array], times: BenchmarkResult | None) -> None:
        self.outputs = outputs
        self.times = times

    def get_output(self, name: str) -> Array:
        if name not in self.outputs:
            raise ExecutionError(f"there is no output {name!r}; there are {list(self.outputs)}")
        return self.outputs[name]

    def save(self, output_path: PathLike) -> None:
        npz.write_outputs(output_path, self.outputs)

    def format_times(self) -> str:
        return str(self.times)

    def __str__(self) -> str:
        times = self.format_times() if self.times else ""
        return f"{times}\nOutput Names:\n {list(self.outputs)}"


def _warn(message: str) -> None:
    """Points at the script's line."""
    warnings.warn(message, stacklevel=3)


def load(
    path: PathLike,
    model_format: str | None = None,
    shape_dict: InputShapes | None = None,
    *,
    part: str | None = None,
    **kwargs: object,
) -> TVMCModel:
    require_tflite(model_format)
    if given := [key for key, value in kwargs.items() if value is not None]:
        raise InvalidModelError(
            f"load has no keyword {given[0]!r}; add converters with @tvm_tflite_ext.converter"
        )
    return TVMCModel(read_model(path, part), shape_dict)


def compile(
    tvmc_model: TVMCModel,
    target: object = "llvm",
    opt_level: int = _FULL_OPTIMIZATION,
    *,
    package_path: PathLike | None = None,
    cross: str | Callable[..., object] | None = None,
    cross_options: str | Sequence[str] | None = None,
    output_format: str = "so",
    dump_code: str | Sequence[str] | None = None,
    additional_target_options: Mapping[str, Mapping[str, object]] | None = None,
    mod_name: str = "model",
    mixed_precision: bool = False,
    max_elements: int | None = None,
    signatures: Signatures | None = None,
    carry: Carry | None = None,
    **ignored: object,
) -> TVMCPackage:
    """Compile a model. With `output_format="tar"`, the package also holds a static library."""
    if unknown := sorted(ignored.keys() - _IGNORED):
        raise TargetError(f"compile has no keyword {unknown[0]!r}")
    if output_format not in ("so", "tar"):
        raise TargetError(f"the output format must be so or tar, not {output_format!r}")
    without_effect = [name for name, value in ignored.items() if value]
    if opt_level != _FULL_OPTIMIZATION:
        without_effect.append("opt_level")
    for name in without_effect:
        _warn(f"{name} has no effect any more")

    compiled = driver.compile(
        tvmc_model.model,
        target,
        tvmc_model.shape_dict,
        signatures=signatures,
        carry=carry,
        max_elements=max_elements,
        module_name=mod_name,
        precision="half" if mixed_precision else "full",
        cross_compiler=cross,
        cross_compiler_options=cross_options if cross else None,
        target_options=(additional_target_options or {}).get("llvm"),
        static_library=output_format == "tar",
        dump_code=dump_kinds(dump_code),
    )
    temporary = None
    if not package_path:
        temporary = tempfile.NamedTemporaryFile(prefix="tvm-tflite-", suffix=".tar")  # noqa: SIM115
        package_path = temporary.name
    path = Path(package_path)
    write_atomically({path: compiled.archive()} | dump_files(compiled.code, path))
    result = TVMCPackage(path)
    result.temporary = temporary
    return result


def run(
    tvmc_package: TVMCPackage,
    device: object = "cpu",
    hostname: str | None = None,
    port: int | str = 9090,
    rpc_key: str | None = None,
    inputs: Mapping[str, ArrayLike] | None = None,
    fill_mode: str = "random",
    benchmark: bool = False,
    repeat: int = 10,
    number: int = 10,
    profile: bool = False,
    end_to_end: bool = False,
    *,
    threads: int = 1,
    signature: str | None = None,
) -> TVMCResult:
    require_cpu(device)
    if hostname or rpc_key:
        raise TargetError(REMOTE)
    executor = tvmc_package.package.executor(threads)
    if signature is not None:
        executor = executor.signature(signature)
    for name in npz.set_inputs(executor, inputs or {}, fill_mode):
        _warn(f"input {name!r} was not given, so it is filled with {fill_mode} values")
    executor.run()
    result = TVMCResult(npz.named_outputs(executor), times=None)
    if profile:
        for kernel in executor.profile():
            time = f"{kernel.seconds * 1e6:10.1f} us {kernel.share:6.1%}"
            print(time, kernel.kernel, *map(printable, kernel.operators))
    if benchmark:
        result.times = executor.benchmark(repeat=repeat, number=number, end_to_end=end_to_end)
    return result


def tune(*args: object, **kwargs: object) -> NoReturn:
    raise TargetError(TUNING)
