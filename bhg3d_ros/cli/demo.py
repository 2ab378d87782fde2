"""Run the simulated camera and the node over DDS, and save a picture of the messages of one frame."""

import argparse
from pathlib import Path

from bhg3d_ros.cli.plotting.message_figure import save_message_figure
from bhg3d_ros.messages.codecs.message_types import Message
from bhg3d_ros.ros.common.result_subscriber import RESULT_TOPICS, open_subscriber
from bhg3d_ros.ros.environment import isolate_ros_domain
from bhg3d_ros.ros.node_process import start_node_process

_RESULT_TIMEOUT = 900.0  # seconds: the first run compiles the kernels


def receive_frame_messages(seed: int) -> dict[str, Message]:
    """Return the camera's cloud and the node's results for one stamp, by name. `seed` selects the scene."""
    source_arguments = ("-p", "rate:=2.0", "-p", "orbit_rate:=0.0", "-p", f"seed:={seed}")
    with (
        start_node_process("decomposition_node") as decomposition_process,
        start_node_process("source_node", *source_arguments) as source_process,
        open_subscriber({"points": "sensor_msgs/PointCloud2", **RESULT_TOPICS}) as subscriber,
    ):

        def get_first_complete_frame() -> dict[str, Message] | None:
            if decomposition_process.poll() is not None or source_process.poll() is not None:
                raise ChildProcessError("a node process exited; its error is printed above")
            return next(iter(subscriber.get_complete_frames().values()), None)

        return subscriber.wait_until(get_first_complete_frame, "the node's first result", _RESULT_TIMEOUT)


def main() -> None:
    """Run the demo with the arguments in `sys.argv`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path, help="the PNG file to write")
    parser.add_argument("--seed", type=int, default=0, help="random seed of the objects' sizes and positions")
    arguments = parser.parse_args()
    isolate_ros_domain()
    try:
        save_message_figure(arguments.picture, receive_frame_messages(arguments.seed))
    except KeyboardInterrupt:
        return
    except (OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")
    print(f"saved {arguments.picture}")


if __name__ == "__main__":
    main()
