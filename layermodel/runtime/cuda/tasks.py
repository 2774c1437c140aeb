"""Launches, and the orders in which those that do not wait for each other may run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

type Launch = Callable[[], object]


@dataclass(eq=False)
class Task:
    launches: Sequence[Launch]
    after: Sequence["Task"] = ()


def launch_all(launches: Sequence[Launch]) -> None:
    for launch in launches:
        launch()


def latest_first(tasks: Sequence[Task]) -> list[Task]:
    """A valid order that is as far as can be from the given one."""
    order: dict[Task, None] = {}

    def visit(task: Task) -> None:
        if task not in order:
            for earlier in reversed(task.after):
                visit(earlier)
            order[task] = None

    for task in reversed(tasks):
        visit(task)
    return list(order)


def lanes(tasks: Sequence[Task], count: int) -> Iterator[tuple[Task, int, list[Task]]]:
    """Each task's lane, and the tasks of other lanes that it must wait for. A long chain keeps its lane."""
    ahead = dict.fromkeys(tasks, 0)
    heir: dict[Task | None, Task] = {}  # the follower with the most work ahead of it
    for task in reversed(tasks[:-1]):
        ahead[task] += len(task.launches)
        for earlier in task.after:
            if ahead[task] > ahead[earlier]:
                ahead[earlier], heir[earlier] = ahead[task], task
    last: list[Task | None] = [None] * count
    ended: dict[Task | None, set[Task]] = {None: set()}  # once each task has
    for task in tasks:
        needed = set[Task]().union(*(ended[earlier] for earlier in task.after))
        costs = [
            (heir.get(end) is not task, end in heir and heir[end] not in ended, len(ended[end] - needed))
            for end in last
        ]
        lane = costs.index(min(costs))
        implied = ended[last[lane]].union(*(ended[earlier] - {earlier} for earlier in task.after))
        yield task, lane, [earlier for earlier in task.after if earlier not in implied]
        ended[task], last[lane] = needed | ended[last[lane]] | {task}, task
