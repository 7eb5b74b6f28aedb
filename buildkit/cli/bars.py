"""Progress bars for a terminal: one line for each running task, gone when it ends."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from .output import State


class Bars:
    def __init__(self) -> None:
        self._states: list[State] = []
        self._console = Console(stderr=True, highlight=False)
        self._live: Live | None = None

    @property
    def shown(self) -> bool:
        return self._live is not None

    def add(self, state: State) -> None:
        self._states.append(state)
        if not self._live:
            self._live = Live(console=self._console, get_renderable=self._render, transient=True, redirect_stdout=False)
            self._live.start()

    def remove(self, state: State) -> None:
        self._states.remove(state)
        if not self._states:
            self.close()

    def print(self, text: str) -> None:
        self._console.print(Text.from_ansi(text), soft_wrap=True)

    def close(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def _render(self) -> Table:
        width = self._console.width
        grid = Table.grid(padding=(0, 1), expand=True)
        grid.add_column(no_wrap=True, max_width=width // 2)
        grid.add_column(width=min(30, width // 6))
        grid.add_column(no_wrap=True)
        grid.add_column(no_wrap=True, ratio=1)
        for state in list(self._states):
            minutes, seconds = divmod(int(time.monotonic() - state.started), 60)
            bar = ProgressBar(total=state.total or None, completed=state.done)
            grid.add_row(Text(state.label), bar, f"{minutes}:{seconds:02}", Text(state.status, style="dim"))
        return grid
