<mujoco model="desk arm">
  <!-- Five joints on torque motors, and two fingers that one tendon pulls. -->
  <option integrator="implicitfast"/>
  <default>
    <joint axis="0 1 0" damping="0.5" armature="0.03"/>
    <geom type="capsule" rgba="0.25 0.27 0.3 1" density="500"/>
    <motor ctrlrange="-15 15"/>
  </default>
  <worldbody>
    <light pos="0 0 2"/>
    <geom name="floor" type="plane" size="1 1 0.1"/>
    <body name="foot">
      <geom type="box" size="0.06 0.045 0.02" pos="-0.01 0 0.02"/>
      <body name="column" pos="0 0 0.045">
        <joint name="pan" axis="0 0 1" range="-120 120"/>
        <geom type="box" size="0.025 0.03 0.06" pos="0 0 0.06"/>
        <body name="upper_arm" pos="0 0 0.12">
          <joint name="shoulder" range="-70 100"/>
          <geom size="0.02" fromto="0 0 0 0 0 0.22"/>
          <body name="forearm" pos="0 0 0.22">
            <joint name="elbow" range="-80 70"/>
            <geom size="0.017" fromto="0 0 0 0.2 0 0"/>
            <body name="wrist" pos="0.22 0 0">
              <joint name="pitch" range="-90 120"/>
              <geom size="0.018" fromto="0 0 0 0.02 0 0"/>
              <body name="hand" pos="0.05 0 0" euler="0 90 0">
                <joint name="roll" axis="0 0 1" range="-150 150"/>
                <geom type="box" size="0.014 0.042 0.012"/>
                <body name="left_finger" pos="0 0.004 0.042">
                  <joint name="left_finger" type="slide" range="0 0.035"/>
                  <geom type="box" size="0.008 0.004 0.03"/>
                </body>
                <body name="right_finger" pos="0 -0.004 0.042">
                  <joint name="right_finger" type="slide" range="-0.035 0"/>
                  <geom type="box" size="0.008 0.004 0.03"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <tendon>
    <fixed name="cable">
      <joint joint="left_finger" coef="1"/>
      <joint joint="right_finger" coef="-1"/>
    </fixed>
  </tendon>
  <actuator>
    <motor joint="pan"/>
    <motor joint="shoulder"/>
    <motor joint="elbow"/>
    <motor joint="pitch"/>
    <motor joint="roll"/>
    <motor tendon="cable"/>
  </actuator>
</mujoco>
