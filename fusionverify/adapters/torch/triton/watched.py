"""What a repro.py needs to show a fault of memory in Triton's interpreter, which checks no address. It is copied there."""

from typing import Any


def watch_memory() -> None:
    from triton.runtime import interpreter

    tensors: list[Any] = []
    touched: dict[int, set[tuple[Any, bool]]] = {}
    builder, convert, launch = (
        interpreter.InterpreterBuilder,
        interpreter._implicit_cvt,
        interpreter.GridExecutor.__call__,
    )

    def span(x: Any, is_write: bool) -> range:
        memory, last = (
            x.untyped_storage(),
            sum((n - 1) * step for n, step in zip(x.shape, x.stride(), strict=True)),
        )
        start, size = (
            (x.data_ptr(), (last + 1) * x.itemsize) if is_write else (memory.data_ptr(), memory.nbytes())
        )
        return range(start, start + size)

    def checked(access: Any, is_write: bool) -> Any:
        def call(own: Any, pointers: Any, *args: Any) -> Any:
            spans, program = [span(x, is_write) for x in tensors if hasattr(x, "stride")], own.grid_idx
            for address in pointers.data[args[is_write].data.astype(bool)].tolist():
                assert any(address in each for each in spans), f"program {program} leaves its tensors"
                rivals = [
                    p
                    for p, wrote in touched.setdefault(address, set())
                    if p != program and (wrote or is_write)
                ]
                assert not rivals, f"the programs {rivals[0]} and {program} race"
                touched[address].add((program, is_write))
            return access(own, pointers, *args)

        return call

    def launched(*args: Any, **keywords: Any) -> Any:
        tensors.clear()
        touched.clear()
        return launch(*args, **keywords)

    def converted(value: Any) -> Any:
        tensors.append(value)
        return convert(value)

    builder.create_masked_load = checked(builder.create_masked_load, False)
    builder.create_masked_store = checked(builder.create_masked_store, True)
    interpreter._implicit_cvt, interpreter.GridExecutor.__call__ = converted, launched
