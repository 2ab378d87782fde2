"""Keeps MoveIt's planning scene up to date, through its services."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from threading import Event, Lock
from typing import Any

from rclpy.clock import Clock, ClockType
from rclpy.node import Node

from bhg3d_ros.array_types import Array
from bhg3d_ros.messages.codecs.message_types import Message
from bhg3d_ros.messages.optional.collision_objects import (
    allow_collisions,
    decode_meshes,
    decode_shape_points,
    encode_part_geometry,
    encode_shape_geometry,
)
from bhg3d_ros.picking.structure_shapes import build_structure_shapes
from bhg3d_ros.ros.common.frame_tree import ParentLink, find_static_root
from bhg3d_ros.ros.common.parameters import NodeParameters
from bhg3d_ros.ros.common.rclpy_factory import build_message, get_interface_class, get_message_class
from bhg3d_ros.ros.decomposition.capture_requests import CaptureError
from bhg3d_ros.ros.decomposition.pose_resolution import MissingTransformError
from bhg3d_ros.ros.picking.robot_description import LinkVolume, enclose_link_points
from bhg3d_ros.scene.collision import CollisionWorld
from bhg3d_ros.scene.result import Scene

_DISCOVERY_TIMEOUT = 1.0  # Seconds.
_ATTACHMENT_POLL_PERIOD = 0.5  # Seconds.
_STRUCTURE_SUFFIX = r"(support_\d+|container_\d+|obstacles)"
_OBJECT_SUFFIX = r"(\d+(_new)*|unseen_\d+)"


def format_name_prefix(node: Node, frame: str) -> str:
    """Return the start of the names of the collision objects that `node` has in `frame`."""
    # MoveIt parses a slash as the start of a subframe's name.
    return f"{node.get_fully_qualified_name()}_{frame}_".strip("/").replace("/", "_")


class PlanningSceneClient:
    """For a captured frame, the worker calls `fetch_state` before it processes it and `send_scene` after.

    It needs moveit_msgs. A failed call raises CaptureError.
    """

    def __init__(self, node: Node, parameters: NodeParameters) -> None:
        self._node = node
        self._parameters = parameters
        self._components = get_message_class("moveit_msgs/PlanningSceneComponents")
        self._get_client: Any
        self._get_client, self._apply_client = (
            node.create_client(get_interface_class("srv", f"moveit_msgs/{type_name}"), service)
            for type_name, service in (
                ("GetPlanningScene", "get_planning_scene"),
                ("ApplyPlanningScene", "apply_planning_scene"),
            )
        )
        self._worlds_by_frame: dict[str, CollisionWorld] = {}
        self._state: Message = None
        self._lock = Lock()
        self._poll_future: Any = None
        self._once_attached_names: set[str] = set()
        self.attached_volumes: list[LinkVolume] = []
        """Of the objects that the robot holds. They are polled, so that streamed frames leave them out."""
        node.create_timer(
            _ATTACHMENT_POLL_PERIOD, self._poll_attachments, clock=Clock(clock_type=ClockType.STEADY_TIME)
        )

    def fetch_state(self) -> list[int]:
        """Read the planning scene. Return the ids of the objects that were attached and no longer are."""
        self._state = None
        if not self._parameters["moveit"]:
            return []
        components = self._components
        self._state = self._fetch_scene(
            components.WORLD_OBJECT_NAMES
            | components.ROBOT_STATE_ATTACHED_OBJECTS
            | components.ALLOWED_COLLISION_MATRIX
        )
        self._record_attachments(self._state)
        with self._lock:
            released_names = self._once_attached_names - _get_attached_names(self._state)
            self._once_attached_names -= released_names
        ids = [
            world.release_object(name) for world in self._worlds_by_frame.values() for name in released_names
        ]
        return [object_id for object_id in ids if object_id is not None]

    def send_scene(
        self, header: Message, scene: Scene, get_pose: Callable[[str], Array], links: Mapping[str, ParentLink]
    ) -> dict[int, str] | None:
        """Apply `scene` as one diff, and return the names of its objects by id, except the attached ones.

        `get_pose` returns a TF frame's pose in that of `header`. `links` is the TF tree. Return None, and
        send nothing, if `moveit` was off for `fetch_state`.
        """
        if self._state is None:
            return None
        prefix = format_name_prefix(self._node, header.frame_id)
        world = self._worlds_by_frame.setdefault(header.frame_id, CollisionWorld(prefix))
        own_names = self._find_own_names(prefix)
        object_names = {name for name in own_names if not re.search(f"_{_STRUCTURE_SUFFIX}$", name)}
        self._adopt_objects(world, {name for name in object_names if name not in world}, get_pose)
        changed_objects, _ = world.update(scene, _get_attached_names(self._state))
        structure = {
            prefix + name: encode_shape_geometry(build_message, shape)
            for name, shape in build_structure_shapes(scene).items()
        }
        geometries = {
            name: encode_part_geometry(build_message, meshes) for name, meshes in changed_objects.items()
        }
        geometries |= structure
        # MoveIt fails a diff that removes a name which it does not have.
        removed_names = sorted(name for name in own_names if name not in world and name not in geometries)

        matrix = self._state.allowed_collision_matrix
        # No motion can separate a fixed link from the table that it stands on.
        root = find_static_root(header.frame_id.lstrip("/"), links)
        fixed_links = [name for name in matrix.entry_names if find_static_root(name, links) == root]
        diff = self._create_diff(header, removed_names, geometries)
        diff.allowed_collision_matrix = allow_collisions(build_message, matrix, fixed_links, structure)
        if not self._call_service(self._apply_client, scene=diff).success:
            raise CaptureError(
                f"MoveIt refused the planning scene; does it know the frame {header.frame_id!r}? See its log"
            )
        return world.names_by_id

    def _find_own_names(self, prefix: str) -> set[str]:
        """Return the names in the planning scene that this node or an earlier run of it has sent."""
        pattern = re.compile(f"{re.escape(prefix)}({_OBJECT_SUFFIX}|{_STRUCTURE_SUFFIX})")
        return {
            item.id
            for item in self._state.world.collision_objects
            if pattern.fullmatch(item.id) or item.type.db == self._node.get_fully_qualified_name()
        }

    def _adopt_objects(
        self, world: CollisionWorld, names: Collection[str], get_pose: Callable[[str], Array]
    ) -> None:
        """Add the objects `names` of the planning scene to `world`, unless TF lacks their frame."""
        if not names:
            return
        for item in self._fetch_scene(self._components.WORLD_OBJECT_GEOMETRY).world.collision_objects:
            if item.id in names and item.meshes:
                with suppress(MissingTransformError):
                    world.adopt_object(item.id, decode_meshes(item, get_pose(item.header.frame_id)))

    def _create_diff(
        self, header: Message, removed_names: list[str], geometries: Mapping[str, Mapping[str, Any]]
    ) -> Message:
        object_class = get_message_class("moveit_msgs/CollisionObject")
        owner = build_message("object_recognition_msgs/ObjectType", db=self._node.get_fully_qualified_name())
        diff = build_message("moveit_msgs/PlanningScene", is_diff=True)
        diff.robot_state.is_diff = True
        diff.world.collision_objects = [
            *(object_class(header=header, id=name, operation=object_class.REMOVE) for name in removed_names),
            *(
                object_class(header=header, id=name, type=owner, operation=object_class.ADD, **fields)
                for name, fields in geometries.items()
            ),
        ]
        return diff

    def _fetch_scene(self, components: int) -> Message:
        return self._call_service(self._get_client, components=self._components(components=components)).scene

    def _call_service(self, client: Any, **request_fields: Any) -> Message:
        """Return the response of `client`. The executor receives it, so only the worker may call this."""
        service = self._node.resolve_service_name(client.srv_name)
        if not client.wait_for_service(_DISCOVERY_TIMEOUT):
            raise CaptureError(f"moveit is on, but no node offers {service}: start move_group, or remap it")
        timeout = self._parameters["capture_timeout"]
        response_event = Event()
        future = client.call_async(client.srv_type.Request(**request_fields))
        future.add_done_callback(lambda _: response_event.set())
        if not response_event.wait(timeout):
            client.remove_pending_request(future)
            raise CaptureError(f"{service} did not respond in {timeout:g} s")
        return future.result()

    def _poll_attachments(self) -> None:
        if self._poll_future and not self._poll_future.done():
            self._get_client.remove_pending_request(self._poll_future)
        self._poll_future = None
        if not (self._parameters["moveit"] and self._get_client.service_is_ready()):
            self.attached_volumes = []
            return
        components = self._components(components=self._components.ROBOT_STATE_ATTACHED_OBJECTS)
        self._poll_future = self._get_client.call_async(
            self._get_client.srv_type.Request(components=components)
        )
        self._poll_future.add_done_callback(lambda future: self._record_attachments(future.result().scene))

    def _record_attachments(self, state: Message) -> None:
        volumes = [
            LinkVolume(attached.object.header.frame_id or attached.link_name, enclose_link_points(points))
            for attached in state.robot_state.attached_collision_objects
            for points in decode_shape_points(attached.object)
            if len(points)
        ]
        with self._lock:
            self._once_attached_names |= _get_attached_names(state)
            self.attached_volumes = volumes


def _get_attached_names(state: Message) -> set[str]:
    return {attached.object.id for attached in state.robot_state.attached_collision_objects}
