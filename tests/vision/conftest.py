from lifelong.conftest import backbones, drawn, tiny, workspace  # noqa: F401
