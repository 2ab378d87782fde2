"""The decomposition node, with pipelines that fail on demand.

A pipeline that processes a frame between SIGUSR1 and SIGUSR2 raises, and keeps raising until it is reset.
"""

import signal
from threading import Event
from unittest.mock import patch
from weakref import WeakSet

from bhg3d_ros.ros import decomposition_node  # isort: skip (it sets up NumPy's threads)
from bhg3d_ros.core.sensing.frame import Frame
from bhg3d_ros.pipeline import Pipeline
from bhg3d_ros.scene.result import Scene


def main() -> None:
    failure_event = Event()
    broken_pipelines: WeakSet[Pipeline] = WeakSet()
    process_frame = Pipeline.process_frame
    reset = Pipeline.reset

    def process_or_raise(pipeline: Pipeline, frame: Frame, max_refit_count: int | None = None) -> Scene:
        if failure_event.is_set():
            broken_pipelines.add(pipeline)
        if pipeline in broken_pipelines:
            raise RuntimeError("broken on purpose")
        return process_frame(pipeline, frame, max_refit_count)

    def reset_and_repair(pipeline: Pipeline) -> None:
        broken_pipelines.discard(pipeline)
        reset(pipeline)

    signal.signal(signal.SIGUSR1, lambda *_: failure_event.set())
    signal.signal(signal.SIGUSR2, lambda *_: failure_event.clear())
    with patch.multiple(Pipeline, process_frame=process_or_raise, reset=reset_and_repair):
        decomposition_node.main()


if __name__ == "__main__":
    main()
