"""How a plan wants its policies loaded."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class LoadOptions:
    device: str | None = None
    dtype: str | None = None
    task: str | None = None
    rename_cameras: dict[str, str] = field(default_factory=dict)  # from the env's to the policy's
    missing_cameras: tuple[str, ...] = ()
    trust_remote_code: bool = False
