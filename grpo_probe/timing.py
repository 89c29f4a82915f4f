"""Where a run's time went, and the setting that would help."""

from dataclasses import dataclass, fields


@dataclass
class Timing:
    physics_s: float = 0.0  # summed over the workers, as is rendering
    rendering_s: float = 0.0
    inference_s: float = 0.0
    waiting_s: float = 0.0  # the policy's, for the simulators
    slots: int = 0  # over all policy calls
    useful_slots: int = 0
    restarts: int = 0  # of workers

    def add(self, other: "Timing", sign: int = 1) -> "Timing":
        """This plus another, or with a sign of -1 the time since it."""
        names = [each.name for each in fields(self)]
        return Timing(*(getattr(self, name) + sign * getattr(other, name) for name in names))

    def summary(self, workers: int, cores: int) -> str:
        return (
            f"Time: physics {self.physics_s:.1f} s and rendering {self.rendering_s:.1f} s over all "
            f"workers; inference {self.inference_s:.1f} s, with {self._fill:.0%} of the slots in "
            f"use; waiting for the simulators {self.waiting_s:.1f} s.\n"
            f"Hint: {self._hint(workers, cores)}"
        )

    @property
    def _fill(self) -> float:
        return self.useful_slots / max(self.slots, 1)

    def _hint(self, workers: int, cores: int) -> str:
        if self.restarts and self.waiting_s > self.physics_s + self.rendering_s:
            return "the waiting was for workers that hung or died; see --timeout-seconds."
        # On shared cores the policy seldom waits, even if the simulators take most of the time.
        if self.inference_s > max(self.waiting_s, (self.physics_s + self.rendering_s) / workers):
            if self._fill < 0.7:
                return "the policy is the limit and its batches are not full; lower --batch-width."
            return "the policy is the limit; raise --threads, or --batch-width on a GPU."
        if self.rendering_s > self.physics_s:
            return "rendering is the limit; use a GPU's EGL, or fewer or smaller cameras."
        if workers < cores:
            return "the simulators are the limit; raise --workers."
        return "the simulators are the limit; use more cores, or more machines with --ray."
