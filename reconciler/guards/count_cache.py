"""Keeps what the guards have counted over a workload's pods, since they ask the same for each of them."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class CountCache:
    """The last answer to each question, with a value that changes whenever that answer may."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, tuple[Hashable, Any]] = {}

    def get(self, question: Hashable, basis: Hashable, count: Callable[[], T]) -> T:
        if question not in self._answers or self._answers[question][0] != basis:
            self._answers[question] = basis, count()
        answer: T = self._answers[question][1]
        return answer

    def clear(self) -> None:
        self._answers.clear()
