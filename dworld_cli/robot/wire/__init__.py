"""The driver protocol. It needs only NumPy, msgpack and websockets, so it runs beside any robot."""
