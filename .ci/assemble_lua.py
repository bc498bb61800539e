"""Write each Lua file, with what it includes, to a folder that luacheck can check.

A shared file is written on its own too, so it cannot use a variable that it has neither declared
nor included.
"""

import sys
from importlib.resources import files
from pathlib import Path

from resultql.storage.scripts import Script

PACKAGES = ("resultql.storage", "resultql.celery_integration")


def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    for package in PACKAGES:
        for file in files(package).joinpath("lua").iterdir():
            with (folder / file.name).open("xb") as assembled:
                assembled.write(Script(file.name.removesuffix(".lua"), package).source)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
