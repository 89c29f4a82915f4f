"""The SO-101 arm, built from boxes, and its joint units.

Offsets, ranges and inertias are the maker's figures (see NOTICE), in metres, kilograms and
radians. Quaternions are w x y z.
"""

from typing import NamedTuple

import numpy as np

from grpo_probe.arrays import Array


class Link(NamedTuple):
    body: str
    joint: str
    pos: str
    quat: str
    range_rad: tuple[float, float]
    mass_kg: float
    centre_of_mass: str
    inertia: str
    geometry: str


# Each link hangs on the one before it, by a hinge about its own z axis.
LINKS = (
    Link(
        "shoulder",
        "shoulder_pan",
        "0.0388353 -8.97657e-09 0.0624",
        "0 0 -1 0",
        (-1.9198622, 1.9198622),
        0.100006,
        "-0.0307604 -1.66727e-05 -0.0252713",
        "8.3759e-05 8.10403e-05 2.39783e-05 7.55525e-08 -1.16342e-06 1.54663e-07",
        '<geom class="look" pos="-0.018 0 -0.03" size="0.03 0.022 0.036"/>',
    ),
    Link(
        "upper_arm",
        "shoulder_lift",
        "-0.0303992 -0.0182778 -0.0542",
        "0.5 -0.5 -0.5 -0.5",
        (-1.7453293, 1.7453293),
        0.103,
        "-0.0898471 -0.00838224 0.0184089",
        "4.08002e-05 0.000147318 0.000142487 -1.97819e-05 -4.03016e-08 8.97326e-09",
        '<geom class="look" pos="-0.056 -0.008 0.018" size="0.068 0.018 0.02"/>',
    ),
    Link(
        "lower_arm",
        "elbow_flex",
        "-0.11257 -0.028 0",
        "0.707107 0 0 0.707107",
        (-1.69, 1.69),
        0.104,
        "-0.0980701 0.00324376 0.0182831",
        "2.87438e-05 0.000159844 0.00014529 7.41152e-06 1.26409e-06 -4.90188e-08",
        '<geom class="arm" pos="-0.067 0.003 0.018" size="0.075 0.013 0.018"/>',
    ),
    Link(
        "wrist",
        "wrist_flex",
        "-0.1349 0.0052 0",
        "0.707107 0 0 -0.707107",
        (-1.6580628, 1.6580627),
        0.079,
        "-0.000103312 -0.0386143 0.0281156",
        "3.68263e-05 2.5391e-05 2.1e-05 1.7893e-08 -5.28128e-08 3.6412e-06",
        '<geom class="arm" pos="0 -0.028 0.02" size="0.014 0.032 0.022"/>',
    ),
    Link(
        "gripper",
        "wrist_roll",
        "0 -0.0611 0.0181",
        "0.0172091 -0.0172091 0.706897 0.706897",
        (-2.7438473, 2.8412063),
        0.087,
        "0.000213627 0.000245138 -0.025187",
        "2.75087e-05 4.33657e-05 3.45059e-05 -3.35241e-07 -5.7352e-06 -5.17847e-08",
        """<geom class="arm" pos="0 0 -0.02" size="0.028 0.018 0.018"/>
        <geom class="arm" pos="-0.0159 0 -0.0605" size="0.005 0.007 0.023"/>
        <geom class="pad" name="fixed_pad" pos="-0.0119 0 -0.0939"/>
        <site name="gripperframe" pos="-0.0079 -0.000218121 -0.0981274"
              quat="0.707107 0 0.707107 0" group="4"/>
        <camera name="wrist" pos="0.005 0.055 -0.02" xyaxes="-1 0 0 0 -0.87 0.5" fovy="75"/>""",
    ),
    Link(
        "moving_jaw",
        "gripper",
        "0.0202 0.0188 -0.0234",
        "0.707107 0.707107 -1.85362e-08 1.85362e-08",
        (-0.174533, 1.7453292),
        0.012,
        "-0.00157495 -0.0300244 0.0192755",
        "6.61427e-06 1.89032e-06 5.28738e-06 -3.19807e-07 -5.90717e-09 -1.09945e-07",
        """<geom class="arm" pos="-0.0043 -0.033 0.0189" size="0.005 0.028 0.007"/>
        <geom class="pad" name="moving_pad" pos="-0.0083 -0.0715 0.0189"
              size="0.004 0.0105 0.006"/>""",
    ),
)

JOINTS = tuple(link.joint for link in LINKS)
FEATURE_NAMES = tuple(f"{joint}.pos" for joint in JOINTS)  # as LeRobot has them
RANGES_RAD = np.array([link.range_rad for link in LINKS])
HOME_RAD = np.radians([4.6, -99.0, 86.0, 68.0, 77.6, 3.5])

# LeRobot's units: degrees, except that the gripper's travel maps to 0-100.
_RAD_PER_UNIT = np.append(np.full(5, np.pi / 180), np.ptp(RANGES_RAD[5]) / 100)
_RAD_AT_ZERO = np.append(np.zeros(5), RANGES_RAD[5, 0])

# The servo values were identified on a real arm; the maker's gain of 998 saturates at once.
# Arm geoms collide with the scene but not with each other. The pads are stiffer than
# MuJoCo's default, which lets a squeezed boat sink millimetres into them.
DEFAULTS_XML = """
<default class="servo">
  <joint axis="0 0 1" damping="0.722" frictionloss="0.0183" armature="0.2045"/>
  <position kp="108.18" kv="13.377" forcerange="-3.478 3.478"/>
</default>
<default class="arm">
  <geom type="box" contype="1" conaffinity="0" rgba="0.95 0.8 0.2 1"/>
  <default class="look"><geom contype="0"/></default>
  <default class="pad">
    <geom size="0.004 0.006 0.0105" priority="1" solref="0.0134 1" solimp="0.95 0.99 0.001"
          rgba="0.15 0.15 0.15 1"/>
  </default>
</default>"""


def to_radians(units: Array) -> Array:
    """(..., 6) joint values in LeRobot's units to radians."""
    return np.asarray(units * _RAD_PER_UNIT + _RAD_AT_ZERO)


def to_units(radians: Array) -> Array:
    """(..., 6) joint angles in radians to LeRobot's units."""
    return np.asarray((radians - _RAD_AT_ZERO) / _RAD_PER_UNIT)


def body_xml() -> str:
    """The arm's body tree, standing at the world's origin."""
    chain = ""
    for link in reversed(LINKS):
        low, high = link.range_rad
        chain = f"""<body name="{link.body}" pos="{link.pos}" quat="{link.quat}">
          <joint class="servo" name="{link.joint}" range="{low} {high}"/>
          <inertial mass="{link.mass_kg}" pos="{link.centre_of_mass}" fullinertia="{link.inertia}"/>
          {link.geometry}{chain}</body>"""
    return f"""<body name="base">
      <inertial mass="0.147" pos="0.0137179 -5.19711e-05 0.0334843"
        fullinertia="0.000114686 0.000136117 0.000130364 -4.59787e-07 4.97151e-06 9.75275e-08"/>
      <geom class="look" pos="0.015 0 0.03" size="0.04 0.04 0.03"/>{chain}</body>"""


def actuators_xml() -> str:
    """One position servo for each joint."""
    return "".join(
        f'<position class="servo" name="{joint}" joint="{joint}" inheritrange="1"/>'
        for joint in JOINTS
    )
