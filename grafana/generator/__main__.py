"""python -m grafana.generator"""

import sys

from grafana.generator import files, settings

try:
    chosen = settings.load(files.SETTINGS)
except ValueError as error:
    sys.exit(f"{files.SETTINGS.name}: {error}")
for path, text in files.render(chosen).items():
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    print(f"Wrote {path.relative_to(files.FOLDER.parent)}")
