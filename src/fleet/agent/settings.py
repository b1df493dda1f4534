"""The settings and the files that botyard has given the agent."""

import json
import os
import sys
from pathlib import Path

from step_secrets import Secrets

# In a Kubernetes pod the modules are links, so `__file__` would name another directory.
HERE = Path(sys.argv[0]).parent
SETTINGS = json.loads((HERE / "settings.json").read_text(encoding="utf-8"))
SECRETS = Secrets(SETTINGS)
# The container's variables. The module `extras` changes `os.environ`.
ENVIRONMENT = dict(os.environ)

# botyard creates this file to ask the agent to leave the master.
DRAIN = HERE / "drain"
WORK = Path(SETTINGS["work"])
# The parent of the builders' directories.
BASE = WORK / "buildbot"
# This directory outlives a restart of the container, but not the container's replacement.
STATE = Path("/var/tmp/botyard")
