<mujoco model="dual arm">
  <compiler angle="radian"/>
  <default>
    <geom rgba="0.2 0.21 0.23 1" solref="0.01 1"/>
    <default class="large">
      <joint armature="0.08"/>
      <position kp="400" kv="20" forcerange="-40 40"/>
    </default>
    <default class="small">
      <joint armature="0.02"/>
      <position kp="80" kv="3" forcerange="-8 8"/>
    </default>
    <default class="finger">
      <joint type="slide" range="0 0.04" armature="0.2" damping="20"/>
      <geom type="box" size="0.042 0.004 0.009" mass="0.02" condim="4" friction="1 0.01"
            solimp="0.98 0.995 0.001" rgba="0.1 0.1 0.1 1"/>
      <position kp="4000" kv="60" forcerange="-20 20"/>
    </default>
  </default>
  <worldbody>
    <body name="left/base" pos="-0.47 0 0" quat="1 0 0 0" gravcomp="1">
      <geom type="cylinder" size="0.05 0.045" pos="0 0 0.047" mass="2"/>
      <body name="left/turret" pos="0 0 0.1" gravcomp="1">
        <joint name="left/waist" class="large" axis="0 0 1" range="-2.6 2.6"/>
        <geom type="cylinder" size="0.032 0.04" pos="0 0 0.045" mass="0.5"/>
        <body name="left/upper_arm" pos="0 0 0.08" gravcomp="1">
          <joint name="left/shoulder" class="large" axis="0 1 0" range="-1.3 1.7"/>
          <geom type="capsule" size="0.022" fromto="0 0 0 0 0 0.39" mass="0.4"/>
          <body name="left/forearm" pos="0 0 0.39" gravcomp="1">
            <joint name="left/elbow" class="large" axis="0 1 0" range="-1.45 1.15"/>
            <geom type="capsule" size="0.018" fromto="0 0 0 0.345 0 0" mass="0.25"/>
            <body name="left/wrist" pos="0.39 0 0" gravcomp="1">
              <joint name="left/wrist_pitch" class="small" axis="0 1 0" range="-1.7 2"/>
              <geom type="sphere" size="0.025" mass="0.08"/>
              <body name="left/hand" gravcomp="1">
                <joint name="left/wrist_yaw" class="small" axis="0 0 1" range="-1.3 1.3"/>
                <joint name="left/wrist_roll" class="small" axis="1 0 0" range="-3.3 3.3"/>
                <geom type="capsule" size="0.016" fromto="0.02 0 0 0.05 0 0" mass="0.03"/>
                <geom name="left/palm" type="box" size="0.018 0.048 0.018" pos="0.07 0 0" mass="0.12"/>
                <geom name="left/camera" type="box" size="0.011 0.02 0.02" pos="0.052 0 0.052" mass="0.04"/>
                <body name="left/finger" pos="0.13 0.004 0" gravcomp="1">
                  <joint name="left/gripper" class="finger" axis="0 1 0"/>
                  <geom class="finger"/>
                </body>
                <body name="left/thumb" pos="0.13 -0.004 0" gravcomp="1">
                  <joint name="left/thumb" class="finger" axis="0 -1 0"/>
                  <geom class="finger"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
    <body name="right/base" pos="0.47 0 0" quat="0 0 0 1" gravcomp="1">
      <geom type="cylinder" size="0.05 0.045" pos="0 0 0.047" mass="2"/>
      <body name="right/turret" pos="0 0 0.1" gravcomp="1">
        <joint name="right/waist" class="large" axis="0 0 1" range="-2.6 2.6"/>
        <geom type="cylinder" size="0.032 0.04" pos="0 0 0.045" mass="0.5"/>
        <body name="right/upper_arm" pos="0 0 0.08" gravcomp="1">
          <joint name="right/shoulder" class="large" axis="0 1 0" range="-1.3 1.7"/>
          <geom type="capsule" size="0.022" fromto="0 0 0 0 0 0.39" mass="0.4"/>
          <body name="right/forearm" pos="0 0 0.39" gravcomp="1">
            <joint name="right/elbow" class="large" axis="0 1 0" range="-1.45 1.15"/>
            <geom type="capsule" size="0.018" fromto="0 0 0 0.345 0 0" mass="0.25"/>
            <body name="right/wrist" pos="0.39 0 0" gravcomp="1">
              <joint name="right/wrist_pitch" class="small" axis="0 1 0" range="-1.7 2"/>
              <geom type="sphere" size="0.025" mass="0.08"/>
              <body name="right/hand" gravcomp="1">
                <joint name="right/wrist_yaw" class="small" axis="0 0 1" range="-1.3 1.3"/>
                <joint name="right/wrist_roll" class="small" axis="1 0 0" range="-3.3 3.3"/>
                <geom type="capsule" size="0.016" fromto="0.02 0 0 0.05 0 0" mass="0.03"/>
                <geom name="right/palm" type="box" size="0.018 0.048 0.018" pos="0.07 0 0" mass="0.12"/>
                <geom name="right/camera" type="box" size="0.011 0.02 0.02" pos="0.052 0 0.052" mass="0.04"/>
                <body name="right/finger" pos="0.13 0.004 0" gravcomp="1">
                  <joint name="right/gripper" class="finger" axis="0 1 0"/>
                  <geom class="finger"/>
                </body>
                <body name="right/thumb" pos="0.13 -0.004 0" gravcomp="1">
                  <joint name="right/thumb" class="finger" axis="0 -1 0"/>
                  <geom class="finger"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <contact>
    <exclude body1="left/finger" body2="left/thumb"/>
    <exclude body1="right/finger" body2="right/thumb"/>
  </contact>
  <equality>
    <joint joint1="left/thumb" joint2="left/gripper" solref="0.01 1" solimp="0.98 0.995 0.001"/>
    <joint joint1="right/thumb" joint2="right/gripper" solref="0.01 1" solimp="0.98 0.995 0.001"/>
  </equality>
  <actuator>
    <position name="left/waist" joint="left/waist" class="large"/>
    <position name="left/shoulder" joint="left/shoulder" class="large"/>
    <position name="left/elbow" joint="left/elbow" class="large"/>
    <position name="left/wrist_pitch" joint="left/wrist_pitch" class="small"/>
    <position name="left/wrist_yaw" joint="left/wrist_yaw" class="small"/>
    <position name="left/wrist_roll" joint="left/wrist_roll" class="small"/>
    <position name="left/gripper" joint="left/gripper" class="finger"/>
    <position name="right/waist" joint="right/waist" class="large"/>
    <position name="right/shoulder" joint="right/shoulder" class="large"/>
    <position name="right/elbow" joint="right/elbow" class="large"/>
    <position name="right/wrist_pitch" joint="right/wrist_pitch" class="small"/>
    <position name="right/wrist_yaw" joint="right/wrist_yaw" class="small"/>
    <position name="right/wrist_roll" joint="right/wrist_roll" class="small"/>
    <position name="right/gripper" joint="right/gripper" class="finger"/>
  </actuator>
</mujoco>
