"""Tells the lab's webhook about quarantines."""

from __future__ import annotations

import json
import os
import queue
import threading
import time
import urllib.request
from collections.abc import Callable
from datetime import datetime, timezone
from http.client import HTTPException
from urllib.error import HTTPError

from breaker import Fault
from settings import ENVIRONMENT, HERE, SECRETS, SETTINGS

URL_FILE = HERE / "notify"
# The pause before each attempt, and an attempt's time limit, in seconds.
PAUSES = (0, 5, 30, 120)
TIME_LIMIT = 20


class Webhook:
    """Posts the events in order, from a thread, so that a slow server delays no worker."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self.say = say
        self.url = URL_FILE.read_text(encoding="utf-8").strip() if URL_FILE.exists() else ""
        # A proxy's URL is among the secrets if the URL holds a login.
        variables = ENVIRONMENT | SECRETS.variables
        proxies = {
            scheme: url
            for scheme in ("http", "https")
            if (url := variables.get(f"{scheme}_proxy") or variables.get(f"{scheme.upper()}_PROXY"))
        }
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler(proxies))
        self.events: queue.SimpleQueue[dict[str, object]] = queue.SimpleQueue()
        threading.Thread(target=self.deliver_all, daemon=True).start()

    def quarantined(self, fault: Fault, stays_out: bool) -> None:
        until = " until `botyard restart`" if stays_out else ""
        self.tell("quarantined", f"is quarantined{until}: {fault.detail}", fault, stays_out)

    def returned(self, fault: Fault) -> None:
        self.tell("returned", "has passed its checks, and returns to the master", fault, False)

    def tell(self, event: str, predicate: str, fault: Fault, stays_out: bool) -> None:
        if not self.url:
            return
        # Slack and Mattermost show `text`, and would read `<!channel>` in it as markup.
        text = f"The worker {SETTINGS['name']} of the lab {SETTINGS['lab']} {predicate}"
        self.events.put(
            {
                "text": text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"),
                "event": event,
                "time": datetime.now(timezone.utc).isoformat(timespec="seconds"),
                "lab": SETTINGS["lab"],
                "worker": SETTINGS["name"],
                "gpu": os.environ.get("BOTYARD_GPU") or None,
                "reason": fault.reason,
                "detail": fault.detail,
                "stays_out": stays_out,
            }
        )

    def deliver_all(self) -> None:
        while True:
            body = json.dumps(self.events.get()).encode()
            for pause in PAUSES:
                time.sleep(pause)
                if not (problem := self.post(body)):
                    break
                self.say(f"cannot notify the webhook: {problem}")

    def post(self, body: bytes) -> str | None:
        """Returns the problem, if any. The problem never quotes the URL, which is a secret."""
        headers = {"Content-Type": "application/json", "User-Agent": "botyard"}
        try:
            request = urllib.request.Request(self.url, body, headers)
            with self.opener.open(request, timeout=TIME_LIMIT) as answer:
                # urllib follows a redirect with a GET, which delivers nothing.
                return None if answer.url == self.url else "the server redirects the request"
        except HTTPError as error:
            return f"the server answered with status {error.code}"
        except OSError as error:
            return str(getattr(error, "reason", error))
        except (HTTPException, ValueError) as error:
            return type(error).__name__
