"""Write the parts of the manual that come from the program. `make manual` runs this."""

from pathlib import Path

from docs.tools import commands, picture

docs = Path(__file__).parent.parent
(docs / "commands.md").write_text(commands.page(), encoding="utf-8")
(docs / "apply.svg").write_text(picture.draw(picture.real_output()), encoding="utf-8")
