"""The parts of MakeRoomForPendingPods. Start reading at `planners/make_room.py`."""
