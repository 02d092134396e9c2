"""The ways to profile a kernel."""

from kpgo.methods.autofdo import AutoFdo
from kpgo.methods.base import Method
from kpgo.methods.clang import Clang
from kpgo.methods.gcc import Gcc

METHODS: dict[str, Method] = {method.name: method for method in (AutoFdo(), Clang(), Gcc())}
