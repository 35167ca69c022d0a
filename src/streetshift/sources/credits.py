"""The credit that public data sets require."""

GLOBAL_STREETSCAPES = (
    "Global Streetscapes: NUS Urban Analytics Lab, Hou et al. (2024). CC BY-SA 4.0. "
    "https://huggingface.co/datasets/NUS-UAL/global-streetscapes"
)

CREDITS = (
    GLOBAL_STREETSCAPES,
    "Places365 scene names: MIT CSAIL, Zhou et al. The crosswalk's classes are model-labelled.",
    "Place Pulse 1.0: Salesses et al. (2013).",
    "Place Pulse 2.0: Dubey et al. (2016).",
    "SPECS: Future Cities Lab Global and NUS Urban Analytics Lab. CC BY-SA 4.0. "
    "https://huggingface.co/datasets/matiasqr/specs",
    "Mapillary photos: its contributors. CC BY-SA 4.0.",
    "Census tracts, incomes and FCU boundaries: IBGE, Censo Demográfico 2022.",
)
