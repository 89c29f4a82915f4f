"""Where a run's time went, and the setting that would help."""

from dataclasses import dataclass


@dataclass
class Timing:
    physics_s: float = 0.0  # summed over the workers, as is rendering
    rendering_s: float = 0.0
    resetting_s: float = 0.0  # the part of those two that went on resets, and on building envs
    inference_s: float = 0.0
    vectors_s: float = 0.0  # for the learnability reads, besides second samples in the rollout
    waiting_s: float = 0.0  # the time that the policy waited for the simulators
    slots: int = 0  # over all policy calls
    useful_slots: int = 0
    restarts: int = 0  # of workers
    waves: int = 0  # of a batched simulator

    def add(self, other: "Timing", sign: int = 1) -> "Timing":
        """The sum of two timings. With a sign of -1, what has been added since `other`."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Timing(*(ours + sign * theirs for ours, theirs in pairs))

    def summary(self, workers: int, cores: int) -> str:
        return (
            f"Time: physics {self.physics_s:.1f} s and rendering {self.rendering_s:.1f} s over all "
            f"workers; inference {self.inference_s:.1f} s, with {self._fill:.0%} of the slots in "
            f"use; gradients and features {self.vectors_s:.1f} s; waiting for the simulators "
            f"{self.waiting_s:.1f} s.\n"
            f"Hint: {self._hint(workers, cores)}"
        )

    @property
    def _fill(self) -> float:
        return self.useful_slots / max(self.slots, 1)

    def _hint(self, workers: int, cores: int) -> str:
        if self.waves and self.physics_s > max(self.inference_s, self.vectors_s):
            return "the simulator is the bottleneck; on a GPU, raise --batch-width for more slots."
        if self.restarts and self.waiting_s > self.physics_s + self.rendering_s:
            return "the waiting was for workers that hung or died; see --timeout-seconds."
        if self.vectors_s > max(self.inference_s, (self.physics_s + self.rendering_s) / workers):
            return "the gradients are the bottleneck; raise --threads, or use a GPU."
        # On shared cores the policy seldom waits, even if the simulators take most of the time.
        if self.inference_s > max(self.waiting_s, (self.physics_s + self.rendering_s) / workers):
            if self._fill < 0.7:
                return "the policy is the bottleneck, on half-empty batches; lower --batch-width."
            return "the policy is the bottleneck; raise --threads, or --batch-width on a GPU."
        if self.rendering_s > self.physics_s:
            return "rendering is the bottleneck; use a GPU's EGL, or fewer or smaller cameras."
        if workers < cores:
            return "the simulators are the bottleneck; raise --workers."
        return "the simulators are the bottleneck; use more cores, or more machines with --ray."
