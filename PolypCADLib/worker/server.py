"""The worker's loop. It imports only the standard library, since its first job may be to install the rest."""

import json
import os
import queue
import threading
import traceback
from typing import Any, TextIO

from PolypCADLib.imports import import_for_good
from PolypCADLib.problems import EXPECTED, message_for
from PolypCADLib.process_tree import kill_process_tree, lead_process_tree


def serve() -> None:
    """Do one job after another, until Slicer closes the pipe or dies."""
    lead_process_tree()
    incoming, outgoing = _take_standard_streams()
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()

    def listen() -> None:
        for line in incoming:
            requests.put(line)
        kill_process_tree(os.getpid())

    def send(**message: Any) -> None:
        outgoing.write(json.dumps(message, default=os.fspath) + "\n")

    threading.Thread(target=listen, daemon=True).start()
    send(pid=os.getpid())
    while True:
        request = json.loads(requests.get())
        try:
            module, name = request["job"].split(".")
            job = getattr(import_for_good(f"{__package__}.{module}"), name)
            send(result=job(lambda done, step: send(progress=[float(done), step]), **request["arguments"]))
        except EXPECTED as error:
            send(error=message_for(error))
        except Exception as error:
            send(error=message_for(error), log=traceback.format_exc())


def _take_standard_streams() -> tuple[TextIO, TextIO]:
    """Keep the pipes from libraries that print. On Windows a pending read of stdin also stalls their imports."""
    incoming, outgoing = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return incoming, outgoing
