"""Clear a simulated tote through the node's action, and save an animation of it."""

import argparse
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np

from bhg3d_ros.ros.common.result_subscriber import open_subscriber
from bhg3d_ros.ros.environment import isolate_ros_domain
from bhg3d_ros.ros.node_process import start_node_process
from demo.animation import Animation
from demo.robot_node import WORLD_FRAME, SimulatedRobot, has_tf
from demo.tote_simulation import ToteSimulation

_CLIENT_PATH = Path(__file__).resolve().parents[1] / "examples" / "clear_tote.py"
_TIMEOUT = 900.0  # seconds: the first run compiles the kernels


def clear_tote(object_count: int, seed: int, animation: Animation) -> int:
    """Run the node and the client against a tote of `object_count` objects. Return how many remain."""
    rng = np.random.default_rng(seed)
    arguments = ["-p", "on_demand:=true", *(["-p", f"target_frame:={WORLD_FRAME}"] if has_tf() else [])]
    with (
        start_node_process("decomposition_node", *arguments) as node_process,
        closing(ToteSimulation(object_count, rng)) as simulation,
        open_subscriber({}) as subscriber,
    ):
        robot = SimulatedRobot(subscriber.node, simulation, animation, rng)

        def is_node_ready() -> bool:
            if node_process.poll() is not None:
                raise ChildProcessError("the node exited; its error is printed above")
            return bool(subscriber.node.count_subscribers("depth"))

        subscriber.wait_until(is_node_ready, "the node to subscribe", _TIMEOUT)
        with subprocess.Popen([sys.executable, _CLIENT_PATH]) as client:
            try:
                subscriber.wait_until(lambda: client.poll() is not None, "the client to finish", _TIMEOUT)
            finally:
                client.kill()
        robot.record_perception()
        return len(simulation.bodies)


def main() -> None:
    """Run the demo with the arguments in `sys.argv`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("animation", type=Path, help="the GIF file to write")
    parser.add_argument("--objects", type=int, default=6, choices=range(1, 9), help="objects in the tote")
    parser.add_argument("--seed", type=int, default=0, help="random seed of their sizes and positions")
    arguments = parser.parse_args()
    isolate_ros_domain()
    animation = Animation()
    try:
        remaining_count = clear_tote(arguments.objects, arguments.seed, animation)
        animation.save_gif(arguments.animation)
    except KeyboardInterrupt:
        return
    except (OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")
    print(f"picked {arguments.objects - remaining_count} of {arguments.objects}; saved {arguments.animation}")
    sys.exit(remaining_count > 0)


if __name__ == "__main__":
    main()
