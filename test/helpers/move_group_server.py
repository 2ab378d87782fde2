"""A server of move_group's services and actions for tests, with the rules of MoveIt's planning_scene.cpp."""

from moveit_msgs.action import ExecuteTrajectory, MoveGroup
from moveit_msgs.msg import AllowedCollisionEntry, AllowedCollisionMatrix, CollisionObject, MoveItErrorCodes
from moveit_msgs.srv import ApplyPlanningScene, GetCartesianPath, GetPlanningScene
from rclpy.action import ActionServer


class MoveGroupServer:
    """Holds a planning scene in `frame`. Every motion succeeds, and is listed in `motions`."""

    def __init__(self, node, frame):
        self.frame = frame
        self.objects = {}
        self.attached_objects = {}
        self.diffs = []
        self.motions = []
        rows = [AllowedCollisionEntry(enabled=[False, False]) for _ in range(2)]
        self.matrix = AllowedCollisionMatrix(entry_names=[frame, "panda_hand"], entry_values=rows)
        node.create_service(ApplyPlanningScene, "apply_planning_scene", self._apply_scene)
        node.create_service(GetPlanningScene, "get_planning_scene", self._get_scene)
        node.create_service(GetCartesianPath, "compute_cartesian_path", self._compute_path)
        self._servers = [
            ActionServer(node, MoveGroup, "move_action", lambda handle: self._move(handle, MoveGroup)),
            ActionServer(
                node,
                ExecuteTrajectory,
                "execute_trajectory",
                lambda handle: self._move(handle, ExecuteTrajectory),
            ),
        ]

    def _apply_scene(self, request, response):
        scene = request.scene
        assert scene.is_diff and scene.robot_state.is_diff
        self.diffs.append(scene)
        response.success = True
        for attached in scene.robot_state.attached_collision_objects:
            attached.object = self.objects.pop(attached.object.id)
            self.attached_objects[attached.object.id] = attached
        if scene.allowed_collision_matrix.entry_names:
            self.matrix = scene.allowed_collision_matrix
        for item in scene.world.collision_objects:
            if item.operation == CollisionObject.REMOVE:
                response.success &= self.objects.pop(item.id, None) is not None
            elif item.header.frame_id == self.frame and (item.meshes or item.primitives):
                self.objects[item.id] = item
            else:
                response.success = False
        return response

    def _get_scene(self, request, response):
        flags = request.components
        if flags.components & flags.WORLD_OBJECT_GEOMETRY:
            response.scene.world.collision_objects = list(self.objects.values())
        elif flags.components & flags.WORLD_OBJECT_NAMES:
            names = [CollisionObject(id=name, type=item.type) for name, item in self.objects.items()]
            response.scene.world.collision_objects = names
        if flags.components & flags.ROBOT_STATE_ATTACHED_OBJECTS:
            response.scene.robot_state.attached_collision_objects = list(self.attached_objects.values())
        if flags.components & flags.ALLOWED_COLLISION_MATRIX:
            response.scene.allowed_collision_matrix = self.matrix
        return response

    def _compute_path(self, request, response):
        self.motions.append(request)
        response.fraction = 1.0
        return response

    def _move(self, handle, action_class):
        self.motions.append(handle.request)
        handle.succeed()
        return action_class.Result(error_code=MoveItErrorCodes(val=MoveItErrorCodes.SUCCESS))
