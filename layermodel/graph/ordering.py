"""Putting the nodes of any kind of graph in an order in which they can run."""

from collections.abc import Callable, Iterable, Iterator


def in_dependency_order[T](
    roots: Iterable[T], sources: Callable[[T], Iterable[T]], cycle_error: Callable[[T], Exception]
) -> Iterator[T]:
    """The roots and all behind them, each once and after its `sources`. An order that works is kept."""
    done: set[T] = set()
    for root in roots:
        # A stack of its own, since nets are deeper than Python's.
        path = {} if root in done else {root: iter(sources(root))}
        while path:
            node = next(reversed(path))
            source = next((source for source in path[node] if source not in done), None)
            if source is None:
                path.popitem()
                done.add(node)
                yield node
            elif source in path:
                raise cycle_error(source)
            else:
                path[source] = iter(sources(source))
