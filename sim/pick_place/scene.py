"""The table, the disk and the toy boat around the arm."""

import math

import mujoco

from grpo_probe.sim.bundled import BUNDLED_TASK
from grpo_probe.sim.pick_place import so101

TICKS_PER_SECOND = BUNDLED_TASK.ticks_per_second
STEPS_PER_TICK = 5

DISK_XY_M = (0.22, 0.11)
DISK_RADIUS_M = 0.04
DISK_HEIGHT_M = 0.008

BOAT_HALF_WIDTH_M = 0.012
BOAT_HALF_HEIGHT_M = 0.009
SPAWN_LOW_M = (0.195, -0.005)
SPAWN_HIGH_M = (0.27, 0.04)


def _disk_xml() -> str:
    place = f'pos="{DISK_XY_M[0]} {DISK_XY_M[1]} {DISK_HEIGHT_M / 2}" rgba="0.62 0.42 0.22 1"'
    cylinder = f'type="cylinder" size="{DISK_RADIUS_M} {DISK_HEIGHT_M / 2}" {place}'
    if mujoco.mj_version() >= 4_002_000:
        return f'<geom name="disk" {cylinder}/>'
    # On MuJoCo 3 the boat rocks on a cylinder for ever, so it rests on a hidden box of equal area.
    half_m = DISK_RADIUS_M * math.sqrt(math.pi) / 2
    return f"""<geom {cylinder} contype="0" conaffinity="0"/>
    <geom name="disk" type="box" size="{half_m} {half_m} {DISK_HEIGHT_M / 2}" {place} group="4"/>"""


def build_model() -> mujoco.MjModel:
    """Compile the scene. qpos holds the six joints, then the boat's position and quaternion."""
    # An elliptic cone with a high impratio keeps a held boat from creeping out of the fingers.
    # With so few geoms and bodies, the midphase and islands cost more than they save.
    return mujoco.MjModel.from_xml_string(f"""
<mujoco model="pick_place">
  <compiler angle="radian"/>
  <option timestep="{1 / (TICKS_PER_SECOND * STEPS_PER_TICK)!r}" integrator="implicitfast"
          cone="elliptic" impratio="10">
    <flag multiccd="enable" midphase="disable" island="disable"/>
  </option>
  <size memory="1M"/>
  <visual>
    <quality shadowsize="0" offsamples="0" numslices="24" numstacks="4" numquads="1"/>
    <headlight ambient="0.45 0.45 0.45" diffuse="0.5 0.5 0.5" specular="0 0 0"/>
    <map znear="0.005"/>
  </visual>
  <default>{so101.DEFAULTS_XML}</default>
  <worldbody>
    <geom name="table" type="plane" size="1 1 1" rgba="0.8 0.82 0.84 1"/>
    {_disk_xml()}
    <camera name="top" pos="0.46 0.05 0.36" xyaxes="0 1 0 -0.8 0 0.6" fovy="45"/>
    {so101.body_xml()}
    <body name="boat" pos="0.23 0.02 {BOAT_HALF_HEIGHT_M}">
      <freejoint/>
      <geom name="hull" type="box" size="0.0275 {BOAT_HALF_WIDTH_M} {BOAT_HALF_HEIGHT_M}"
            mass="0.02" rgba="0.1 0.35 0.8 1"/>
      <geom name="cabin" type="box" size="0.008 0.006 0.002" pos="-0.004 0 0.011"
            mass="0.002" rgba="0.95 0.95 0.95 1"/>
      <geom name="bow" type="box" size="0.007 0.007 0.0085" pos="0.024 0 0" euler="0 0 0.7854"
            mass="0" contype="0" conaffinity="0" rgba="0.1 0.35 0.8 1"/>
    </body>
  </worldbody>
  <actuator>{so101.actuators_xml()}</actuator>
</mujoco>""")
