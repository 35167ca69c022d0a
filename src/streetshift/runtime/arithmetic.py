"""What the device and precision settings come to on this machine."""

from streetshift.runtime.device import pick_device, pick_dtype
from streetshift.settings.compute import Precision


def arithmetic(device: str, precision: Precision) -> str:
    """Such as `bfloat16 on cpu`. Which of several GPUs does the work is no part of it."""
    chosen = pick_device(device)
    return f"{str(pick_dtype(chosen, precision)).removeprefix('torch.')} on {chosen.type}"
