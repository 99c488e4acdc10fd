"""Catching a launch, and asking Triton for its IR or for a run of its own. Every private name of Triton is here."""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import torch
import triton
import triton.language as tl
from triton._C.libtriton import ir, passes
from triton.backends.compiler import GPUTarget
from triton.compiler.compiler import ASTSource, make_backend
from triton.compiler.errors import CompilationError
from triton.runtime import Autotuner, JITFunction, interpreter, jit
from triton.runtime.driver import driver

from fusionverify.adapters.torch.triton import device, ttir
from fusionverify.adapters.torch.triton.values import unseen

REFUSAL = CompilationError
"""What Triton raises for a kernel that it cannot compile with these arguments."""
_TARGET = GPUTarget(
    "cuda", 10 * device.PROPERTIES.major + device.PROPERTIES.minor, device.PROPERTIES.warp_size
)
_LIMITS = {
    "multiprocessor_count": device.PROPERTIES.multi_processor_count,
    "max_num_regs": device.PROPERTIES.regs_per_multiprocessor,
    "max_shared_mem": device.PROPERTIES.shared_memory_per_block_optin,
    "warpSize": device.PROPERTIES.warp_size,
}
_DRIVER = SimpleNamespace(
    get_current_target=lambda: _TARGET,
    get_current_device=lambda: 0,
    get_current_stream=lambda *_: 0,
    get_active_torch_device=lambda: device.GPU,
    utils=SimpleNamespace(get_device_properties=lambda *_: _LIMITS),
)
_REAL_RUN = JITFunction.run
_MODULES: dict[object, ttir.KernelModule] = {}
_backend = functools.cache(lambda: make_backend(_TARGET))


@functools.cache
def _compilable(kernel: Any) -> Any:
    return kernel if isinstance(kernel, JITFunction) else JITFunction(kernel.fn, **kernel.kwargs)


@functools.cache
def _binder(kernel: Any) -> Any:
    return jit.create_function_from_signature(kernel.signature, kernel.params, _backend())


def _is_interpreted(value: object) -> bool:
    return type(value) is interpreter.InterpretedFunction


@contextmanager
def _not_interpreting(functions: Sequence[Any]) -> Iterator[None]:
    """Under TRITON_INTERPRET each `@triton.jit`, as that of `tl.sum`, has made something that cannot be compiled.

    For a while, what these functions can name is replaced by what can be.
    """
    with ExitStack() as stack:
        stack.enter_context(triton.knobs.runtime.scope())
        triton.knobs.runtime.interpret = False
        spaces = [
            vars(module) for name, module in list(sys.modules.items()) if name.startswith("triton.lang")
        ]
        waiting = [each.fn for each in functions]
        while waiting or spaces:
            if waiting:
                own = (function := waiting.pop()).__globals__
                spaces += [own, *(vars(each) for each in own.values() if isinstance(each, ModuleType))]
                for cell in (
                    each for each in function.__closure__ or () if _is_interpreted(each.cell_contents)
                ):
                    stack.callback(setattr, cell, "cell_contents", cell.cell_contents)
                    cell.cell_contents = _compilable(cell.cell_contents)
                    waiting.append(cell.cell_contents.fn)
                continue
            space = spaces.pop()
            if found := {name: each for name, each in space.items() if _is_interpreted(each)}:
                stack.callback(space.update, found)
                space.update({name: _compilable(each) for name, each in found.items()})
                waiting += [each.fn for each in found.values()]
        for name in vars(tl.tensor).keys() & vars(tl.standard).keys():
            if isinstance(method := getattr(tl.standard, name), JITFunction):
                stack.enter_context(mock.patch.object(tl.tensor, name, method))
        # An interpreted launch that called into the library has left its own functions behind.
        for name, left in list(vars(tl.core).items()):
            if (
                left is print
                or getattr(getattr(left, "func", left), "__module__", "") == interpreter.__name__
            ):
                original = (getattr(left, "__kwdefaults__", None) or {}).get("member") or getattr(tl, name)
                stack.enter_context(mock.patch.object(tl.core, name, original))
        yield


class Launch(NamedTuple):
    """`arguments` are by the kernel's parameters, and `kinds` are the types that Triton specialises it for."""

    kernel: Any
    grid: tuple[int, ...]
    arguments: dict[str, Any]
    kinds: list[Any]
    options: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.kernel.fn.__name__)

    @property
    def _functions(self) -> list[Any]:
        return [self.kernel, *(each for each in self.arguments.values() if isinstance(each, JITFunction))]

    def module(self) -> ttir.KernelModule:
        key = (self.kernel, repr(self.kinds), repr(self.options))
        if key not in _MODULES:
            with unseen(), _not_interpreting(self._functions):
                _MODULES[key] = ttir.parse(self._text())
        return _MODULES[key]

    def _text(self) -> str:
        backend = _backend()
        options, *source = self.kernel._pack_args(backend, self.options, self.arguments, self.kinds, {})
        ir.load_dialects(context := ir.context())
        backend.load_dialects(context)
        module = ASTSource(self.kernel, *source).make_ir(
            _TARGET, options, backend.get_codegen_implementation(options), backend.get_module_map(), context
        )
        manager = ir.pass_manager(context)
        passes.common.add_inliner(manager)
        if hasattr(passes.ttir, "add_rewrite_tensor_pointer"):  # Block pointers are gone from 3.9 on.
            passes.ttir.add_rewrite_tensor_pointer(manager)
        passes.ttir.add_rewrite_tensor_descriptor_to_pointer(manager)
        passes.common.add_symbol_dce(manager)
        manager.run(module, "fusionverify")
        # MLIR prints a module that fails to verify in its generic form, which has one grammar and every attribute.
        module.set_attr("generic", ir.builder(context).get_unit_attr())
        return str(module.str())

    def parameters(self, flags: int) -> Iterator[tuple[str, Any]]:
        """The values of the IR's parameters. A descriptor has this many `flags`, of which the first is its padding."""

        def flat(name: str, value: Any, kind: Any) -> Iterator[tuple[str, Any]]:
            if isinstance(kind, tuple):
                for k, part in enumerate(zip(value, kind, strict=True)):
                    yield from flat(f"{name}[{k}]", *part)
            elif kind.startswith("tensordesc"):
                sizes = [*value.shape, *value.strides]
                settings = [getattr(value, "padding", "") == "nan", False][:flags]
                yield from ((name, each) for each in (value.base, *sizes, *settings, *sizes))
            elif kind != "constexpr":
                yield name, value.base if isinstance(value, jit.TensorWrapper) else value

        for (name, value), (kind, _) in zip(self.arguments.items(), self.kinds, strict=True):
            yield from flat(name, value, kind)

    def on_the_gpu(self) -> None:
        """With a copy of each storage, which then comes back."""
        copies: dict[int, tuple[Any, Any]] = {}

        def there(x: Any) -> Any:
            if not isinstance(x, torch.Tensor):
                return x
            memory = x.untyped_storage()
            _, copy = copies.setdefault(memory._cdata, (memory, memory.cuda()))
            return torch.empty(0, dtype=x.dtype, device="cuda").set_(
                copy, x.storage_offset(), x.shape, x.stride()
            )

        arguments = {name: there(x) for name, x in self.arguments.items()}
        with _not_interpreting(self._functions):
            _REAL_RUN(self.kernel, grid=self.grid, warmup=False, **(self.options | arguments))
        for memory, copy in copies.values():
            memory.copy_(copy)

    def in_the_interpreter(self) -> None:
        """This leaves Triton's language patched, so it needs a process of its own."""

        def rewritten(function: Any) -> Any:
            return interpreter.InterpretedFunction(function.fn).rewrite()

        def convert(value: Any, plain: Any = interpreter._implicit_cvt) -> Any:
            return tl.full([], value, tl.float32) if type(value) is float else plain(value)

        calls: dict[str, Any] = {
            "__call__": lambda f, *args, **keywords: rewritten(f)(*args, **keywords),
            "__get__": lambda f, x, _: functools.partial(f, x),
        }
        with (
            mock.patch.object(interpreter, "_implicit_cvt", convert),
            mock.patch.multiple(JITFunction, create=True, **calls),
        ):
            interpreter._patch_lang(tl.standard.sum.fn)
            interpreter.GridExecutor(rewritten(self.kernel), self.kernel.arg_names, self.grid)(
                **self.arguments
            )


class _Warmed(SimpleNamespace):
    """What a launch gives back. Some wrappers size a grid by it, and launch through it."""

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return functools.partial(self.launch, grid=grid, warmup=False)


Choice = Callable[[str, Sequence[str]], int | None]
"""Which of a kernel's configurations to take. None asks for the first call, on which the tuner tries each."""


@contextmanager
def intercepted(run: Callable[[Launch], None], choose: Choice, has_driver: bool) -> Iterator[None]:
    """Heuristics work as they are. With `has_driver`, code that asks Triton about the device meets the nominal one."""

    def launch(kernel: Any, *args: Any, grid: Any, warmup: bool, **keywords: Any) -> Any:
        with unseen():
            own, args = _compilable(kernel), tuple(_compilable(x) if _is_interpreted(x) else x for x in args)
            keywords = {key: _compilable(x) if _is_interpreted(x) else x for key, x in keywords.items()}
            arguments, kinds, options = _binder(own)(*args, **keywords)
        if not warmup:
            sizes = tuple(map(int, grid(arguments) if callable(grid) else grid))
            run(Launch(own, (*sizes, 1, 1)[:3], arguments, kinds, options))
        again = functools.partial(launch, kernel, **options)
        return _Warmed(
            launch=again, n_regs=32, n_spills=0, metadata=SimpleNamespace(shared=1024), _init_handles=int
        )

    def tune(tuner: Any, *args: Any, **keywords: Any) -> Any:
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        configs = tuner.prune_configs(keywords) if tuner.configs[1:] else tuner.configs
        names = [
            ", ".join(f"{k}={v}" for k, v in (each.kwargs or each.all_kwargs()).items()) for each in configs
        ]
        at = choose(tuner.base_fn.__name__, names)
        tuner.best_config = config = configs[at or 0]
        every = tuner.nargs | keywords | config.all_kwargs()

        def call() -> Any:
            if config.pre_hook:
                config.pre_hook(every)
            return tuner.fn.run(*args, **keywords, **config.all_kwargs())

        if at is None and configs[1:]:
            tuner.pre_hook(every)
            call()
            tuner.post_hook(every, exception=None)
            tuner.pre_hook(every, reset_only=True)
        return call()

    with ExitStack() as stack:
        for owner, method in (
            (JITFunction, launch),
            (interpreter.InterpretedFunction, launch),
            (Autotuner, tune),
        ):
            stack.enter_context(mock.patch.object(owner, "run", method))
        if has_driver:
            stack.enter_context(mock.patch.object(driver, "_active", _DRIVER))
        yield
