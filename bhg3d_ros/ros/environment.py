"""Environment variables for processes that exchange clouds."""

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

# The largest fraction of the free shared memory that a process's segment may take. In Docker's default 64 MB
# these select 32, 8 and 2 MB, which leaves memory for Fast DDS's ports and for other processes.
CAMERA_MEMORY_FRACTION = 0.6
RESULTS_MEMORY_FRACTION = 0.15
MINOR_MEMORY_FRACTION = 0.05
_SHARED_MEMORY_DIRECTORY = "/dev/shm"
_PROFILES_BY_SEGMENT_SIZE = {
    32 << 20: "fastdds.xml",
    8 << 20: "fastdds_8mb.xml",
    2 << 20: "fastdds_2mb.xml",
}
_PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
_TRANSPORT_VARIABLES = (*_PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS")
# Without these, glibc maps and unmaps fresh pages for every cloud.
_ALLOCATOR_VARIABLES = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}


def get_transport_variables(
    environment: Mapping[str, str], memory_fraction: float = RESULTS_MEMORY_FRACTION
) -> dict[str, str]:
    """Return the variables to add to `environment` for fast transport of large clouds.

    Variables that the user has set are not overridden. The process's shared memory segment takes at most
    `memory_fraction` of the free shared memory.
    """
    variables = {name: value for name, value in _ALLOCATOR_VARIABLES.items() if name not in environment}
    profile = select_profile(memory_fraction * _get_free_shared_memory())
    if profile and not any(name in environment for name in _TRANSPORT_VARIABLES):
        variables |= dict.fromkeys(_PROFILE_VARIABLES, str(profile))
    return variables


def select_profile(max_segment_size: float) -> Path | None:
    """Return the Fast DDS profile with the largest segment within `max_segment_size` bytes, if any."""
    sizes = [size for size in _PROFILES_BY_SEGMENT_SIZE if size <= max_segment_size]
    return Path(__file__).with_name(_PROFILES_BY_SEGMENT_SIZE[max(sizes)]) if sizes else None


def _get_free_shared_memory() -> int:
    try:
        return shutil.disk_usage(_SHARED_MEMORY_DIRECTORY).free
    except OSError:
        return 0


def isolate_ros_domain() -> None:
    """Keep this process and its children on loopback, in a domain other than the user's and the default."""
    for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "CYCLONEDDS_URI", *_TRANSPORT_VARIABLES):
        os.environ.pop(name, None)
    user_domain_id = os.environ.get("ROS_DOMAIN_ID")
    domain_ids = [domain_id for domain_id in map(str, range(1, 101)) if domain_id != user_domain_id]
    os.environ["ROS_DOMAIN_ID"] = domain_ids[os.getpid() % len(domain_ids)]
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    os.environ.setdefault("AMENT_PREFIX_PATH", sys.prefix)  # Unset if rclpy was installed from wheels.
    os.environ.update(get_transport_variables(os.environ))
