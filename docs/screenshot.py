"""Make docs/chat.svg: run `stella` in tmux with a scripted model, and draw its screen.

python docs/screenshot.py
"""

import io
import os
import shlex
import sys
import tempfile
from pathlib import Path

from rich.cells import cell_len
from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from scripts import call, scripted
from terminal import Terminal

SIZE = (112, 36)
COLOURS = ["1c1f26", "f07178", "8fd19e", "e5c07b", "6cb6ff", "c792ea", "6fd3dc", "d8dee9", "5c6370"]
RGB = [tuple(bytes.fromhex(colour)) for colour in COLOURS]
DARK = TerminalTheme(RGB[0], RGB[7], RGB[:8], [RGB[8], *RGB[1:8]])
FILES = {
    "src/cart.py": "def total(prices, percent=0):\n    return sum(prices) - percent\n",
    "src/rates.py": "VAT = 20\n",
    "README.md": "# Shop\n",
    "prices.csv": "".join(f"{number},{number % 97}.00,EUR\n" for number in range(200_000)),
}
TASK = "The discount is wrong. Fix it, add a test, and move the 42.00 items to 39.00."
TEST = """\
import unittest

from src.cart import total


class Total(unittest.TestCase):
    def test_a_discount_is_a_percentage(self):
        self.assertEqual(total([50, 150], percent=10), 180)
"""
REPLIES = [
    {
        "text": "I'll start with the cart.",
        **call("read_file", path="src/cart.py", reason="find it"),
    },
    call("read_file", path="src/rates.py", reason="see if tax is involved"),
    {
        "text": "`total` subtracts the percentage as if it were an **amount**.",
        **call(
            "edit_file",
            path="src/cart.py",
            old_string="    return sum(prices) - percent",
            new_string="    share = 1 - percent / 100\n    return round(sum(prices) * share, 2)",
            reason="apply the discount as a percentage",
        ),
    },
    call("write_file", path="test_cart.py", content=TEST, reason="cover the discount"),
    call("bash", command="perl -pi -e 's/,42.00,/,39.00,/' prices.csv"),
    call("bash", command="python3 -B -m unittest"),
    {
        "text": "All three are done:\n\n- `total` takes the discount as a percentage\n"
        "- `test_cart.py` covers it, and passes\n- the 42.00 items in `prices.csv` are now 39.00"
    },
]


def svg_of(screen, size, theme=DARK):
    console = Console(width=size[0], record=True, file=io.StringIO(), color_system="truecolor")
    for line in Text.from_ansi(screen).split("\n")[: size[1]]:
        console.print(line + " " * (size[0] - cell_len(line.plain)), no_wrap=True, crop=True)
    svg = console.export_svg(title="stella", theme=theme, unique_id="stella")
    # Rich links to a web font, which a README's image may not load.
    start, end = svg.index("@font-face"), svg.index(".stella-matrix")
    svg = (svg[:start] + svg[end:]).replace("Fira Code", "Menlo, DejaVu Sans Mono, Consolas")
    # These fonts fill Rich's cells at this size, also in viewers that ignore `textLength`.
    svg = svg.replace("font-size: 20px", "font-size: 20.26px")
    return svg.replace("<text ", '<text xml:space="preserve" ')


def make_shop(folder):
    """The workspace, and the command that opens a chat in it."""
    root = folder / "shop"
    for name, content in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    os.replace(scripted(root, *REPLIES).removeprefix("script/"), root / ".tour")
    stella = Path(sys.executable).with_name("stella")
    homes = f"HOME={shlex.quote(str(folder))} STELLA_HOME={shlex.quote(str(folder / 'user'))}"
    return root, f"{homes} {shlex.quote(str(stella))} --model script/.tour"


def main():
    with tempfile.TemporaryDirectory() as folder:
        root, command = make_shop(Path(folder).resolve())
        with Terminal(root, f"{command} --sandbox all", SIZE) as terminal:
            terminal.wait_for("Enter send")
            terminal.enter(TASK)
            terminal.wait_for(r"(?s)Run 1 changed.*Enter send")
            screen = terminal.screen("-e")
    Path(__file__).with_name("chat.svg").write_text(svg_of(screen, SIZE))


if __name__ == "__main__":
    main()
