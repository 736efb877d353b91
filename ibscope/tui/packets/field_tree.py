"""The selected packet's headers and fields."""

import re
from collections.abc import Callable, Sequence

from textual.binding import Binding

from ibscope.decode.tree import Node
from ibscope.tui.widgets.canvas import Span
from ibscope.tui.widgets.rows import Rows

# Folded at first, since they would push the RDMA headers off a small screen.
_FOLDED = "Frame eth vlan ip ipv6 udp tcp erf sll gre erspan vxlan lrh grh finding".split()  # noqa: SIM905


def _identity(node: Node) -> str:
    """Return a name for the node that stays the same from packet to packet."""
    return node.name or re.split(r" \d|:| \[", node.label)[0]


class FieldTree(Rows):
    """Keeps its folds and its cursor from one packet to the next."""

    BINDINGS = [
        Binding("enter", "toggle_fold", "Fold", show=False, id="tree.fold", tooltip="Fold or unfold a header")
    ]

    def __init__(self, moved: Callable[[], None]) -> None:
        super().__init__("Fields", moved)
        self.changed: Sequence[str] = ()
        self._headers: Sequence[Node] = ()
        self._lines: list[tuple[Node, Node]] = []  # Each line's node and its header.
        self._folded = set(_FOLDED)
        self._followed = ""

    @property
    def selected(self) -> Node | None:
        return self._lines[self.cursor][0] if self._lines else None

    def show(self, headers: Sequence[Node]) -> None:
        self._headers = headers
        self._lay_out()
        at = next((at for at, (node, _) in enumerate(self._lines) if _identity(node) == self._followed), 0)
        self.select(at)

    def _lay_out(self) -> None:
        self._lines = [
            (node, header)
            for header in self._headers
            for node in (header, *(() if _identity(header) in self._folded else header.children))
        ]
        self.set_count(len(self._lines))

    def row(self, position: int) -> Span:
        node, header = self._lines[position]
        if node is not header:
            return f"    {node.label}", "marked" if node.name in self.changed else ""
        arrow = " " if not node.children else "▸" if _identity(node) in self._folded else "▾"
        return f"{arrow} {node.label}", "warning" if node.name == "finding" else "strong"

    def heading_spans(self) -> Sequence[Span]:
        name = self.selected.name if self.selected else ""
        return [(f"{self.heading} · {name}" if name else self.heading, "heading")]

    def action_move(self, lines: int) -> None:
        super().action_move(lines)
        self._followed = _identity(self.selected) if self.selected else ""

    def go_to(self, node: Node, header: Node) -> None:
        self._set_fold(header, False)
        self.action_move(next(at for at, line in enumerate(self._lines) if line[0] is node) - self.cursor)

    def select_byte(self, source: int, offset: int) -> None:
        """Select the narrowest field that holds this byte."""
        holding = [
            (node, header)
            for header in self._headers
            for node in (*header.children, header)
            if node.source == source and node.start <= offset < node.stop
        ]
        if holding:
            self.go_to(*min(holding, key=lambda line: line[0].stop - line[0].start))

    def _set_fold(self, header: Node, is_folded: bool) -> None:
        (self._folded.add if is_folded else self._folded.discard)(_identity(header))
        self._lay_out()

    def action_pan(self, direction: int) -> None:
        if self._lines:
            header = self._lines[self.cursor][1]
            if direction < 0:
                self.go_to(header, header)
            self._set_fold(header, direction < 0)

    def action_toggle_fold(self) -> None:
        if self._lines:
            self.action_pan(1 if _identity(self._lines[self.cursor][1]) in self._folded else -1)
