"""The repro for a rewrite or an analyzer of our own programs, whose compiler is fusionverify itself."""

from fusionverify.adapters import scripts
from fusionverify.adapters.scripts import Failure, Script
from fusionverify.ir import storage
from fusionverify.ir.programs import Program

_LONGEST = 2500
_IMPORTS = ["from fusionverify.ir import storage", "from fusionverify.ir.programs import Program"]


def script(failure: Failure) -> Script:
    files = dict[str, bytes]()

    def loaded(name: str, program: Program) -> str:
        text = storage.dumps(program, indent=None)
        # A quote within a JSON string has a backslash before it, so these breaks lie between values.
        lines = scripts.wrapped(text.strip(), " ", r'(?<=,) (?=\{?"\w+": )')
        if len(text) <= _LONGEST:
            return f"storage.loads({scripts.quoted(lines)}, Program, {name!r})"
        files[f"{name}.json"] = text.encode()
        return f"storage.loads(open({scripts.beside(f'{name}.json')}).read(), Program, {name!r})"

    imports, lines = scripts.users_rewrite(failure.rewrite, "analyzer" if failure.fusion else "rewrite")
    setup = [f"before = {loaded('before', failure.before)}", lines]
    if failure.fusion:
        more, lines = scripts.users_rewrite(failure.fusion, "fusion")
        imports += [*more, "from fusionverify.api.auditing import audit_one"]
        setup.append(lines)
        trial = ["verdict = audit_one(before, analyzer, fusion)"]
    else:
        imports.append("import fusionverify as fv")
        trial = [
            scripts.users_call("before", "Declined"),
            'assert isinstance(after, Program | None), f"the rewrite returns {type(after)}"',
            "verdict = fv.check(before, before if after is None else after)",
        ]
    if earlier := [loaded(f"earlier{k}", each) for k, each in enumerate(failure.earlier)]:
        setup.append(scripts.earlier_calls(earlier, "analyzer" if failure.fusion else "rewrite"))
    trial.append("assert not verdict.failed, str(verdict)")
    return Script(
        [*_IMPORTS, *imports],
        "\n".join(setup),
        scripts.repeated(trial, failure.tries),
        files=files,
        is_readable=False,
    )
