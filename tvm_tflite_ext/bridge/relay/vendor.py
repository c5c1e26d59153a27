"""A repair to hhb-tvm, the one Relay build that PyPI still has. Apache's builds do not need it.

It stays in place, since a module is built after its import.
"""

import functools
import inspect

from tvm import relay


@functools.cache
def mend_arm_convolutions() -> None:
    """Supply a vendor's argument that TOPI leaves out, or no NHWC convolution builds on aarch64."""
    transform = relay.nn.contrib_conv2d_gemm_weight_transform
    layout = inspect.signature(transform).parameters.get("kernel_layout")
    if layout and layout.default is layout.empty:
        transform.__defaults__ = ("HWIO",)
