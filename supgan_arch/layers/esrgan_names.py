"""The three sets of names under which one network, ESRGAN's, has been published."""

import re
from collections.abc import Mapping

from torch import Tensor

_TO_BASICSR = (
    # ESRGAN's first release, at ×4
    (r"^model\.0\.", "conv_first."),
    (r"^model\.1\.sub\.(\d+)\.RDB(\d)\.(conv\d)\.0\.", r"body.\1.rdb\2.\3."),
    (r"^model\.1\.sub\.\d+\.(?=weight|bias)", "conv_body."),
    (r"^model\.3\.", "conv_up1."),
    (r"^model\.6\.", "conv_up2."),
    (r"^model\.8\.", "conv_hr."),
    (r"^model\.10\.", "conv_last."),
    # its second release, and BSRGAN
    (r"^RRDB_trunk\.(\d+)\.RDB(\d)\.", r"body.\1.rdb\2."),
    (r"^trunk_conv\.", "conv_body."),
    (r"^upconv(\d)\.", r"conv_up\1."),
    (r"^HRconv\.", "conv_hr."),
)


def as_rrdbnet(state: Mapping[str, Tensor]) -> dict[str, Tensor] | None:
    """The weights under the names of BasicSR's RRDBNet, or None if they are another network's."""
    renamed = {}
    for key, value in state.items():
        for pattern, replacement in _TO_BASICSR:
            key = re.sub(pattern, replacement, key)
        renamed[key] = value
    return renamed if "body.0.rdb1.conv1.weight" in renamed else None
