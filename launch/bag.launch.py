"""Plays a recording, once the decomposition node is ready."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from launch.actions import ExecuteProcess
from launch.logging import get_logger

from bhg3d_ros.ros.environment import CAMERA_MEMORY_FRACTION, get_transport_variables
from bhg3d_ros.ros.launch_helpers import (
    PACKAGE,
    Settings,
    UnsetFlag,
    create_decomposition_actions,
    create_launch_description,
    create_node,
    create_package_node,
    find_executable,
    get_parameter_arguments,
    get_required_process_options,
)
from bhg3d_ros.ros.playback.topic_plan import (
    RecordingDescription,
    build_play_command,
    get_input_topics,
    get_private_topics,
)
from launch import LaunchDescription

SOURCE_DEFAULTS = {"ordered": True, "hold": True}


def generate_launch_description() -> LaunchDescription:
    """Return the launch arguments and actions."""
    return create_launch_description(
        _create_actions,
        bag=(None, "A rosbag2 directory, or a .db3, .mcap or .bag file"),
        topic=("", "Topic of the clouds or depth images, if several are usable"),
        rate=("", "Playback rate, relative to the recorded rate. Unset: speed in params_file, or 1.0"),
        loop=(UnsetFlag(), "Restart at the end. Unset: as in params_file, or false"),
        hold=(UnsetFlag(), "Repeat the last frame at the end. Unset: as in params_file, or true"),
        bag_play=(False, "Use ros2 bag play instead of source_node, if it can read the recording"),
    )


def _create_actions(settings: Settings) -> list[Any]:
    overrides = {
        "source": str(Path(settings["bag"]).expanduser().absolute()),
        "topic": settings["topic"],
        "speed": _parse_rate(settings["rate"]) if settings["rate"] else None,
        "loop": settings["loop"],
        "hold": settings["hold"],
    }
    recording = _describe_recording(settings, overrides)
    logger = get_logger(PACKAGE)
    if recording.bag_play_error:
        logger.warning(
            f"source_node plays the recording instead of ros2 bag play: {recording.bag_play_error}"
        )
    use_bag_play = settings["bag_play"] and not recording.bag_play_error
    private_topics = get_private_topics(recording, settings["full_namespace"], use_bag_play)
    if private_topics:
        logger.warning(
            f"other nodes publish {', '.join(recording.live_topics)}, "
            f"so the recording plays on {', '.join(private_topics.values())}"
        )
    settings = {
        **settings,
        "fixed_frame": settings["fixed_frame"] or recording.frame_id,
        "remappings": private_topics,
        "parameter_defaults": {"use_sim_time": True},
    }
    if use_bag_play:
        inputs = {
            name: private_topics.get(topic, topic) for name, topic in get_input_topics(recording).items()
        }
        settings = {**settings, "points": "", **inputs}
        command = build_play_command(recording, private_topics)
        environment = get_transport_variables(os.environ, CAMERA_MEMORY_FRACTION)
        player = ExecuteProcess(cmd=command, additional_env=environment, **get_required_process_options())
    else:
        player = create_package_node(settings, "source_node", SOURCE_DEFAULTS, **overrides)

    def start_player(_: Any, context: Any) -> Any:
        return None if context.is_shutdown else player

    await_node = create_node(settings, PACKAGE, "await_node", on_exit=start_player)
    return [*create_decomposition_actions(settings), await_node]


def _parse_rate(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or float(text) == 0:
        raise ValueError(f"rate must be a number above 0; got {text!r}")
    return float(text)


def _describe_recording(settings: Settings, overrides: Settings) -> RecordingDescription:
    command = [
        find_executable(PACKAGE, "describe_recording"),
        *(["--bag-play"] if settings["bag_play"] else []),
        *("--ros-args", "-r", f"__ns:={settings['full_namespace'].rstrip('/') or '/'}"),
        *get_parameter_arguments(settings, overrides),
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise ValueError(result.stderr.strip())
    # Libraries may log to stdout too.
    json_line = next(line for line in result.stdout.splitlines() if line.startswith("{"))
    return RecordingDescription(**json.loads(json_line))
