"""Sets up the log of a long-running process."""

import logging


def log_as_a_service() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s: %(message)s", datefmt="%F %T", force=True)
    for package in ("stream_service", "engine"):
        logging.getLogger(package).setLevel(logging.INFO)
