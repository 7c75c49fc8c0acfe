//! Generated protobuf, and its conversion to and from `model`.
