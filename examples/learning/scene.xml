<mujoco model="a block, a bowl and a bystander">
  <default>
    <default class="bowl"><geom rgba="0.88 0.8 0.15 1" density="1500" friction="0.6"/></default>
  </default>
  <worldbody>
    <light directional="true" pos="0 0 2" dir="0.3 0.2 -1"/>
    <geom name="floor" type="plane" size="4 4 0.1" pos="0 0 -0.75" rgba="0.3 0.3 0.32 1"/>
    <geom name="table" type="box" size="0.62 0.42 0.02" pos="0 0 -0.02" friction="0.2" rgba="0.62 0.55 0.47 1"/>
    <body name="red_block" pos="-0.09 -0.11 0">
      <freejoint/>
      <geom type="box" size="0.017 0.017 0.017" pos="0 0 0.017" rgba="0.8 0.12 0.1 1" density="600" friction="0.6"/>
    </body>
    <body name="green_block" pos="0.1 -0.08 0">
      <freejoint/>
      <geom type="box" size="0.02 0.018 0.016" pos="0 0 0.016" rgba="0.12 0.62 0.2 1" density="600" friction="0.6"/>
    </body>
    <body name="bowl" pos="-0.07 0.1 0">
      <freejoint/>
      <geom class="bowl" type="cylinder" size="0.058 0.003" pos="0 0 0.003"/>
      <replicate count="16" euler="0 0 22.5">
        <geom class="bowl" type="box" size="0.0025 0.014 0.025" pos="0.064 0 0.026" euler="0 14 0"/>
      </replicate>
    </body>
  </worldbody>
</mujoco>
