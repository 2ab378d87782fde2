"""Declares and validates ROS parameters from their `Parameter` definitions."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.node import Node

from bhg3d_ros.config import Config, Parameter, validate_parameter


class NodeParameters:
    """Declares `definitions` on `node`. `parameters["name"]` returns a parameter's current value."""

    _read_only_names: Container[str] = ()

    def __init__(self, node: Node, definitions: Iterable[Parameter], read_only: bool = False) -> None:
        self._definitions = {definition.name: definition for definition in definitions}
        self._values = {name: definition.value for name, definition in self._definitions.items()}
        # rclpy has no public accessor for overrides, and silently ignores a misspelt one.
        overrides = {name: override.value for name, override in node._parameter_overrides.items()}
        self._apply_changes(overrides)
        for name, definition in self._definitions.items():
            descriptor = _build_descriptor(definition, read_only or name in self._read_only_names)
            default = list(definition.value) if isinstance(definition.value, tuple) else definition.value
            node.declare_parameter(name, default, descriptor)
        for name in overrides:
            if not node.has_parameter(name):
                node.get_logger().warning(f"unknown parameter {name!r} is ignored")
        node.add_on_set_parameters_callback(self._on_set_parameters)

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def _on_set_parameters(self, changes: list[Any]) -> SetParametersResult:
        try:
            self._apply_changes({change.name: change.value for change in changes})
        except ValueError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _apply_changes(self, changes: Mapping[str, Any]) -> None:
        """Apply the `changes` to the defined parameters. If one is invalid, apply none: raise ValueError."""
        self._values |= {
            name: _validate_value(self._definitions[name], value)
            for name, value in changes.items()
            if name in self._definitions
        }


class ConfigParameters(NodeParameters):
    """Declares `definitions` and every parameter of Config on `node`.

    A change replaces the immutable `config`, so any thread may read it. `validate_values` receives all
    values as they would be after a set of changes, and raises ValueError to reject the changes.
    """

    def __init__(
        self,
        node: Node,
        definitions: Iterable[Parameter],
        read_only_names: Container[str],
        validate_values: Callable[[Mapping[str, Any]], None],
    ) -> None:
        self.config = Config()
        self._read_only_names = read_only_names
        self._validate_values = validate_values
        config_definitions = list(self.config.iterate_parameters())
        group_names = {definition.name.split(".")[0] for definition in config_definitions}
        self._group_prefixes = tuple(f"{group_name}." for group_name in group_names)
        super().__init__(node, [*definitions, *config_definitions])

    def _apply_changes(self, changes: Mapping[str, Any]) -> None:
        config_changes = {
            name: value for name, value in changes.items() if name.startswith(self._group_prefixes)
        }
        config = self.config.updated(config_changes)
        self._validate_values({**self._values, **changes})
        super()._apply_changes(changes)
        self.config = config


def _validate_value(definition: Parameter, value: Any) -> Any:
    if definition.limits or definition.choices:
        return validate_parameter(definition._replace(value=value), definition.value)
    return value  # rclpy itself checks the type.


def _build_descriptor(definition: Parameter, read_only: bool) -> ParameterDescriptor:
    descriptor = ParameterDescriptor(description=definition.description, read_only=read_only)
    if definition.choices:
        descriptor.additional_constraints = f"One of: {', '.join(definition.choices)}"
    elif definition.limits:
        low, high = definition.limits
        if isinstance(definition.value, int):
            descriptor.integer_range = [IntegerRange(from_value=int(low), to_value=int(high), step=1)]
        else:
            float_range = FloatingPointRange(from_value=float(low), to_value=float(high))
            descriptor.floating_point_range = [float_range]
            descriptor.dynamic_typing = True  # Accepts 1 for 1.0.
    return descriptor
