<!-- The room that make.py photographs. dworld sees only the images, never this file. -->
<mujoco>
  <worldbody>
    <light pos="0.5 -0.6 2" dir="-0.35 0.3 -1"/>
    <geom name="floor" type="plane" size="4 4 0.1" pos="0 0 -0.74" rgba="0.42 0.42 0.45 1"/>
    <geom name="wall" type="box" size="3 0.05 1.5" pos="0 1.1 0.7" rgba="0.86 0.86 0.82 1"/>
    <geom name="cabinet" type="box" size="0.25 0.2 0.45" pos="-0.75 0.85 -0.29" rgba="0.35 0.42 0.5 1"/>
    <geom name="desk" type="box" size="0.55 0.36 0.02" pos="0 0.02 -0.02" rgba="0.8 0.68 0.52 1"/>
    <body name="book" pos="-0.17 0.02 0.016" euler="0 0 18">
      <freejoint/><geom type="box" size="0.11 0.08 0.016" rgba="0.15 0.3 0.7 1"/>
    </body>
    <body name="tea" pos="-0.19 0.04 0.064" euler="0 0 -25">
      <freejoint/><geom type="box" size="0.055 0.033 0.032" rgba="0.2 0.62 0.28 1"/>
    </body>
    <body name="cereal" pos="0.03 0.17 0.11" euler="0 0 -20">
      <freejoint/><geom type="box" size="0.075 0.028 0.11" rgba="0.95 0.78 0.12 1"/>
    </body>
    <body name="can" pos="0.03 0.06 0.058">
      <freejoint/><geom type="cylinder" size="0.034 0.058" rgba="0.82 0.14 0.12 1"/>
    </body>
    <body name="orange" pos="0.03 -0.14 0.036">
      <freejoint/><geom type="sphere" size="0.036" rgba="1 0.5 0.05 1"/>
    </body>
    <body name="bowl" pos="0.2 -0.02 0">
      <freejoint/>
      <geom type="cylinder" size="0.05 0.003" pos="0 0 0.003" rgba="0.93 0.93 0.93 1"/>
      <replicate count="48" euler="0 0 7.5">
        <geom type="box" size="0.0025 0.0055 0.033" pos="0.065 0 0.031" euler="0 28 0" rgba="0.93 0.93 0.93 1"/>
      </replicate>
    </body>
  </worldbody>
</mujoco>
