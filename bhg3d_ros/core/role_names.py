"""The roles that a part can have. This module imports neither NumPy nor numba."""

from collections.abc import Iterable

ROLES = ("body", "handle", "container", "tool", "neck")
"""Messages and the role network's outputs use the indices into this tuple."""
DEFAULT_ROLE = ROLES[0]
"""The role of a part that has none of the others. Displays do not label it."""


def validate_role(role: object) -> None:
    """Raise ValueError unless `role` is one of ROLES."""
    if not isinstance(role, str) or role not in ROLES:
        raise ValueError(f"unknown role {role!r}; the roles are {', '.join(ROLES)}")


def describe_missing_role(role: str, found_roles: Iterable[str]) -> str:
    """Return one line that says that no part has `role`, and lists the distinct `found_roles`."""
    found_text = ", ".join(sorted(set(found_roles), key=ROLES.index)) or "none"
    return f"no grasp: no part has the role {role!r}; the roles found are {found_text}"
