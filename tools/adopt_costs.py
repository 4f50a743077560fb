"""Makes the constants of a file from `foveal tune` the built-in ones: adopt_costs.py FILE"""

import json
import sys
from pathlib import Path

KERNELS = Path(__file__).resolve().parent.parent / "src/kernels"


def main(tuned_file: str) -> None:
    rows = (line.split() for line in Path(tuned_file).read_text().splitlines())
    tuned = {row[0]: row[1] for row in rows if len(row) == 2}
    texts = {}
    for path in KERNELS.glob("*/*/costs.json"):
        lines = []
        for name, constant in json.loads(path.read_text()).items():
            constant["value"] = json.loads(tuned[f"{path.parent.relative_to(KERNELS)}.{name}"])
            lines.append(f"  {json.dumps(name)}: {json.dumps(constant)}")
        texts[path] = "{\n" + ",\n".join(lines) + "\n}\n"
    for path, text in texts.items():
        path.write_text(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
