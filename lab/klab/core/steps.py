"""Work as a graph of steps. A step is a value, so a plan can be shown and costed before any of it runs."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, cast

from klab.core import progress


class Work(NamedTuple):
    whole_builds: int = 0
    partial_builds: int = 0  # with only the modules that the workloads load
    rebuilds: int = 0  # of the files that the workloads run
    relinks: int = 0
    boots: int = 0


@dataclass(frozen=True, eq=False)
class Step[Result](ABC):
    """A step's fields are its inputs. Those that are steps, or lists of steps, run before it.

    Each keeps its slow part in the cache, so running a plan again resumes it.
    """

    def describe(self) -> str:
        """The step's line in the plan, or "" if the step is too small to list."""
        return ""

    @abstractmethod
    def run(self, done: Done) -> Result: ...

    def work(self) -> Work:
        return Work()

    def inputs(self) -> Iterator[Step[Any]]:
        for value in (getattr(self, field.name) for field in fields(self)):
            yield from (v for v in (value if isinstance(value, list) else [value]) if isinstance(v, Step))


@dataclass(frozen=True, eq=False)
class Given[Result](Step[Result]):
    """Stands for a step whose result the user has supplied."""

    value: Result

    def run(self, done: Done) -> Result:
        return self.value


class Done:
    """The result of each step that has run."""

    def __init__(self) -> None:
        self.results: dict[Step[Any], object] = {}

    def __getitem__[Result](self, step: Step[Result]) -> Result:
        return cast(Result, self.results[step])


def in_order(goals: Iterable[Step[Any]]) -> list[Step[Any]]:
    """The goals and all that they need, each once and after its inputs."""
    ordered: dict[Step[Any], None] = {}
    for goal in goals:
        ordered |= dict.fromkeys([*in_order(goal.inputs()), goal])
    return list(ordered)


def execute(*goals: Step[Any]) -> Done:
    done, steps = Done(), in_order(goals)
    listed = [step for step in steps if step.describe()]
    for step in steps:
        if step in listed:
            progress.note(f"Step {listed.index(step) + 1} of {len(listed)}. {step.describe()}")
        done.results[step] = step.run(done)
    return done
