"""Reads the API's protobuf encoding, which costs a fraction of its JSON on both sides."""
