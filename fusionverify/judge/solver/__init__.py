"""The wall around Z3. Z3 is imported only in a child process, which is killed if it overruns."""

from fusionverify.judge.solver.queries import WORK, Answer, ask, compare, implies, satisfy

__all__ = ["WORK", "Answer", "ask", "compare", "implies", "satisfy"]
