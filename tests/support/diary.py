"""A notifier that writes each alert to a file. Airflow's processes import it too, so it imports nothing of ours."""

import json
from pathlib import Path

from airflow.sdk import BaseNotifier


class Diary(BaseNotifier):
    template_fields = ("text",)

    def __init__(self, path, text=""):
        super().__init__()
        self.path, self.text = path, text

    def notify(self, context):
        with Path(self.path).open("a") as diary:
            print(json.dumps({**context["dex_alert"], "text": self.text}), file=diary)


def notifier(path, text="{{ ti.task_id }}", **route):
    """Its entry in `alerts.notify`."""
    return {"notifier": f"{__name__}.Diary", "arguments": {"path": str(path), "text": text}, **route}


def told(path, *events):
    found = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
    return [each for each in found if not events or each["event"] in events]
