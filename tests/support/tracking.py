"""Reading back what an offline W&B run has recorded."""

import struct

from wandb.proto.wandb_internal_pb2 import Record


def wandb_records(file):
    """A run file is a 7-byte header, then frames that never cross a 32 KiB block; types 1 and 4 end a record."""
    data = file.read_bytes()
    at = 7
    pending = b""
    while at + 7 <= len(data):
        left_in_block = -at % 32768
        if 0 < left_in_block < 7:  # No frame's header fits here, so the rest is padding.
            at += left_in_block
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pending += data[at + 7 : at + 7 + length]
        at += 7 + length
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""
