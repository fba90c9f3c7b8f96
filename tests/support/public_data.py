"""Public files that the repository does not carry: models' templates, MT-Bench, Mooncake's traces.

Every test has inputs of the project's own. These add cases to some, where they are present.
"""

import os
from pathlib import Path

from support.programs import ROOT

DATA = Path(os.environ.get("REPRISE_DATA_DIR", ROOT.parent / "shared/data"))


def where_present(*cases):
    return cases if DATA.exists() else ()
