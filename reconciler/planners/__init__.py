"""The strategies that plan several moves ahead: ConsolidateNodes and MakeRoomForPendingPods."""
