"""Pins the code in the working directory as a release: python -m tests.released.pin NAME

Writes its interface, a data folder that it made, and what it said of that folder, to tests/released/NAME.
"""

import argparse
import json
import tempfile
from pathlib import Path

from tests.support import network


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="the release's tag or commit")
    release = Path(__file__).with_name(parser.parse_args().name)
    if release.exists():
        parser.error(f"{release} exists, and a pinned release never changes")
    network.leave_all_but_loopback()
    if not network.is_loopback_only():
        parser.error("this needs a network namespace: run as root, or allow unprivileged user namespaces")
    # torch starts threads, so these come second
    from tests.released import home
    from tests.released.declared import declared
    from tests.released.observed import observed
    from tests.support.tiny_detectors import write_owl_vit
    from tests.support.tiny_model import write_tiny_model

    interface = declared()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        models = write_tiny_model(folder / "model"), write_owl_vit(folder / "detector")
        with home.running(folder, folder / "scratch", *models) as server:
            interface |= observed(server)
        with home.running(folder, release / "data", *models) as server:
            contents = home.fill(server)
    (release / "data/lan/certificate.pem").unlink()  # it has a private key, and this machine's name
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(facts)}" for name, facts in interface.items())
    (release / "interface.json").write_text(f"{{\n{lines}\n}}\n")
    (release / "contents.json").write_text(json.dumps(contents, indent=1) + "\n")


if __name__ == "__main__":
    main()
